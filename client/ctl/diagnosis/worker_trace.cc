#include "client/ctl/diagnosis/worker_trace.h"

#include <thread>

#include "client/ctl/diagnosis/requests.h"

namespace opchain::ctl {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kReadInterval{50};
// The first reads follow each other at once, while there is little to carry, to set the clocks.
constexpr int kQuickReads = 8;

// Returns whether there is more to read.
bool read_once(const AdminClient& worker, const v1::ReadTraceRequest& request, WorkerTrace& trace) {
  const Time asked = Clock::now();
  v1::ReadTraceResponse response = ask(worker, request);
  // The worker read its clock at some time within the round trip, so the shortest tells the most.
  const Duration half = (Clock::now() - asked) / 2;
  if (half < trace.uncertainty) {
    trace.uncertainty = half;
    trace.origin = asked + half - std::chrono::nanoseconds(response.now_ns());
  }
  trace.dropped = response.dropped();
  trace.events += response.batch().events_size();
  trace.saw_job |= !response.batch().sessions().empty();
  if (response.has_batch()) trace.batches.push_back(std::move(*response.mutable_batch()));
  return response.more();
}

bool has_session_of(const AdminClient& worker, const std::string& job) {
  v1::ListWaitsRequest request;
  request.set_job(job);
  return !ask(worker, request).sessions().empty();
}

}  // namespace

WorkerTrace collect_trace(const AdminClient& worker, const TraceOptions& options, Duration lease,
                          const std::atomic<bool>& interrupted) {
  v1::StartTraceRequest start;
  start.set_job(options.job);
  start.set_lease_ms(lease / std::chrono::milliseconds(1));
  const v1::StartTraceResponse started = ask(worker, start);
  const Time end = Clock::now() + options.duration;

  WorkerTrace trace{{started.worker(), worker.address()}};
  v1::ReadTraceRequest request;
  request.set_trace(started.trace());
  try {
    for (int reads = 1;; ++reads) {
      request.set_stop(interrupted || Clock::now() >= end);
      if (read_once(worker, request, trace)) continue;
      if (request.stop()) break;
      if (reads < kQuickReads) continue;
      std::this_thread::sleep_until(std::min(Clock::now() + kReadInterval, end));
    }
    if (!options.job.empty() && !trace.saw_job) trace.saw_job = has_session_of(worker, options.job);
  } catch (const Error& error) {
    trace.failure = Status(error);
  }
  return trace;
}

}  // namespace opchain::ctl
