// What a worker's ops are waiting for. Ops keep only a reason and a time; the rest is found here.
#pragma once

#include "daemon/runtime/worker.h"
#include "opchain/v1/diagnosis.pb.h"

namespace opchain::daemon {

// `job` is an id or a name, or empty for all.
inline bool is_of_job(const Session& session, std::string_view job) {
  const ClientInfo& client = session.options().client;
  return job.empty() || job == client.job_id || job == client.job_name;
}

// describe(op), shortened if a function's name makes it very long.
std::string label_of(const Op& op);

void list_waits(Worker& worker, const Caller& caller, std::string_view job,
                v1::ListWaitsResponse& out);

}  // namespace opchain::daemon
