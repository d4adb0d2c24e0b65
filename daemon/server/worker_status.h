// A worker and its sessions in figures, for the admin service and the metrics.
#pragma once

#include <algorithm>

#include "daemon/server/frontend.h"
#include "opchain/v1/admin.pb.h"

namespace opchain::daemon {

// From the loop's thread. It takes time for each session, and none for each object.
v1::WorkerStatus worker_status(Frontend& frontend);
// The session must be open.
v1::SessionInfo session_info(const Frontend& frontend, const Session& session);

// 0 if `to` is the earlier.
inline std::uint64_t milliseconds_between(Time from, Time to) {
  return static_cast<std::uint64_t>(std::max(to - from, Duration()) / std::chrono::milliseconds(1));
}

}  // namespace opchain::daemon
