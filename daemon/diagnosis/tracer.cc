#include "daemon/diagnosis/tracer.h"

#include <spdlog/spdlog.h>

#include "core/system/secrets.h"

namespace opchain::daemon {
namespace {

constexpr std::uint64_t kMinLeaseMs = 1000;
constexpr std::uint64_t kMaxLeaseMs = 60'000;

}  // namespace

Status Tracer::start(const v1::StartTraceRequest& request, v1::StartTraceResponse& out) {
  if (request.job().size() > Limits::kMaxNameBytes) {
    return invalid("a job's id and name have at most {} bytes", Limits::kMaxNameBytes);
  }
  if (traces_.size() == Limits::kMaxTraces) {
    return worker_.error(ErrorCode::kLimitExceeded,
                         fmt::format("is already taking its limit of {} traces", traces_.size()));
  }
  const std::chrono::milliseconds lease(std::clamp(request.lease_ms(), kMinLeaseMs, kMaxLeaseMs));
  const std::uint64_t id = random_number();
  renew(id, traces_.try_emplace(id, worker_, request.job(), lease).first->second);
  worker_.set_observer(this);
  spdlog::info("a trace has started");

  out.set_trace(id);
  out.set_worker(worker_.name());
  out.set_incarnation(worker_.incarnation());
  return {};
}

Status Tracer::read(const v1::ReadTraceRequest& request, v1::ReadTraceResponse& out) {
  const auto found = traces_.find(request.trace());
  if (found == traces_.end()) {
    return worker_.error(ErrorCode::kNotFound,
                         "has no such trace: it has restarted, or the trace wasn't read in time");
  }
  Recording& recording = found->second.recording;
  if (request.stop()) recording.stop();
  recording.read(out);
  if (recording.stopped() && !out.more()) {
    spdlog::info("a trace has ended");
    forget(request.trace());
  } else {
    renew(request.trace(), found->second);
  }
  return {};
}

void Tracer::renew(std::uint64_t id, Trace& trace) {
  trace.timer.set(worker_.loop(), worker_.loop().now() + trace.lease, [this, id] {
    spdlog::info("a trace has ended, as its reader has gone");
    forget(id);
  });
}

void Tracer::forget(std::uint64_t id) {
  traces_.erase(id);
  if (traces_.empty()) worker_.set_observer(nullptr);
}

void Tracer::runs(const Op& op) {
  for (auto& [id, trace] : traces_) trace.recording.runs(op);
}

void Tracer::waits(const Op& op) {
  for (auto& [id, trace] : traces_) trace.recording.waits(op);
}

void Tracer::has_exchanged(const Op& op, const Exchange& exchange) {
  for (auto& [id, trace] : traces_) trace.recording.has_exchanged(op, exchange);
}

void Tracer::ends(const Op& op, const Status& status) {
  for (auto& [id, trace] : traces_) trace.recording.ends(op, status);
}

}  // namespace opchain::daemon
