// A job: the sessions that one client has opened, on however many workers.
#pragma once

#include <string>
#include <vector>

#include "client/ctl/value.h"
#include "client/ctl/workers.h"

namespace opchain::ctl {

struct Job {
  struct Session {
    std::string address;
    v1::SessionInfo info;
  };

  const v1::ClientInfo& client() const { return sessions.front().info.client(); }
  std::uint64_t total(std::uint64_t (v1::SessionInfo::*figure)() const) const;

  // Never empty.
  std::vector<Session> sessions;
};

// By name, and then id. A session that gave no job id is a job by itself.
std::vector<Job> group_by_job(const std::vector<Answer<v1::ListSessionsResponse>>& answers);

// Whose it is, where it runs and what it holds.
Record describe(const Job& job);

}  // namespace opchain::ctl
