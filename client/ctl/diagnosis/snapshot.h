// What the workers have said of their waits, at about one time.
#pragma once

#include <string>
#include <vector>

#include "client/ctl/diagnosis/worker_name.h"
#include "opchain/v1/diagnosis.pb.h"

namespace opchain::ctl {

struct WorkerWaits {
  std::uint64_t incarnation() const { return answer.incarnation(); }

  WorkerName who;
  v1::ListWaitsResponse answer;
};

struct Snapshot {
  std::vector<WorkerWaits> workers;
  // The addresses of those that were asked in vain.
  std::vector<std::string> unanswered;
  // How far apart the answers may be. Waits that are older than this all held at once.
  std::uint64_t window_ms = 0;
};

// A session in a snapshot, and perhaps one of its waits.
struct Site {
  const WorkerWaits* worker = nullptr;
  const v1::SessionWaits* session = nullptr;
  const v1::Wait* wait = nullptr;
};

// The same for all sessions of one job. One without a job's id is a job by itself.
inline std::string job_key(const Site& site) {
  const std::string& id = site.session->client().job_id();
  return !id.empty() ? "job " + id
                     : std::to_string(site.worker->incarnation()) + "/" +
                           std::to_string(site.session->number());
}

}  // namespace opchain::ctl
