// One worker's part of a trace, and how it is collected.
#pragma once

#include <atomic>
#include <optional>

#include "client/ctl/admin_client.h"
#include "client/ctl/commands.h"
#include "client/ctl/diagnosis/worker_name.h"
#include "core/loop.h"
#include "opchain/v1/diagnosis.pb.h"

namespace opchain::ctl {

struct WorkerTrace {
  WorkerName who;
  std::vector<v1::TraceBatch> batches = {};
  std::uint64_t events = 0;
  std::uint64_t dropped = 0;
  // Whether the job that was asked for has run an op here, or had a session at the end.
  bool saw_job = false;
  // When its times count from, by this process's clock, and by how much that may be off.
  Time origin = {};
  Duration uncertainty = Duration::max();
  // Why it ends early, if it does.
  Status failure = {};
};

// Records for `options.duration`, or until `interrupted`. It throws only if it can't start.
WorkerTrace collect_trace(const AdminClient& worker, const TraceOptions& options, Duration lease,
                          const std::atomic<bool>& interrupted);

}  // namespace opchain::ctl
