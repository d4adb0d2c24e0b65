// How a session's ops start, go on and end.
#include "daemon/runtime/turns.h"
#include "daemon/runtime/worker.h"

namespace opchain::daemon {
namespace {

// After so long, a turn yields to other sessions and to the sockets.
constexpr std::chrono::microseconds kTurn{200};
constexpr int kStepsPerClockReading = 16;

// Work goes on across the kinds of it, as a function's does from step to step.
void note_wait(Op& op, Wait before, Time now) {
  if (op.wait != before && !(is_work(before) && is_work(op.wait))) op.since = now;
}

}  // namespace

void Session::take_turn() {
  const Time begin = worker_.loop().now();
  const bool observed = worker_.observer() != nullptr;
  for (int steps = 1; Waiter* const ready = ready_.pop(); ++steps) {
    Op& op = static_cast<Op&>(*ready);
    observed ? advance<true>(op, begin) : advance<false>(op, begin);
    const bool look = std::exchange(slow_step_, false) || steps % kStepsPerClockReading == 0;
    if (look && worker_.loop().now() >= begin + kTurn) break;
  }
  worker_.memory_queue().review();
  if (closed() && queued_ops_ == 0) return worker_.forget(*this);
  ready_.end_turn();
}

template <bool kObserved>
void Session::advance(Op& op, Time now) {
  const Wait before = op.wait;
  if (op.activity) {
    if (!op.condition->met()) return;
    if constexpr (kObserved) worker_.observer()->runs(op);
    op.activity.resume();
  } else {
    std::optional<Status> cleared = clearance(op);
    if (!cleared) return note_wait(op, before, now);
    // Before the op runs, so that it can tell when it is an input's only holder.
    release_inputs(op);
    if (!cleared->ok()) return finish(op, *std::move(cleared));
    op.start = worker_.tick();
    if constexpr (kObserved) worker_.observer()->runs(op);
    op.activity = op.type->run(op);
  }
  if (!op.activity.done()) {
    if constexpr (kObserved) worker_.observer()->waits(op);
    return note_wait(op, before, now);
  }
  if constexpr (kObserved) {
    Status status = op.activity.take_status();
    worker_.observer()->ends(op, op.stopped() ? op.chain->stopped : status);
    finish(op, std::move(status));
  } else {
    finish(op, op.activity.take_status());
  }
}

std::optional<Status> Session::clearance(Op& op) {
  Chain& chain = *op.chain;
  if (!chain.stopped.ok()) {
    op.abandoned = true;
    return chain.stopped;
  }
  if (op.extras != nullptr && !op.extras->defect.ok()) return op.extras->defect;

  // In order, so that the error of an op with two failed inputs doesn't depend on timing.
  for (; op.type->waits_for_inputs && op.inputs_ready < op.inputs.size(); ++op.inputs_ready) {
    Object* const input = op.inputs[op.inputs_ready].get();
    if (input == nullptr || input->state == Object::State::kReady) continue;
    if (input->state == Object::State::kFailed) return input->error;
    op.wait = Wait::kInput;
    input->waiters.push_back(op);
    return std::nullopt;
  }

  if (op.device != kHostDevice) {
    if (std::optional<Status> reached = worker_.reach_device(op); !reached || !reached->ok()) {
      return reached;
    }
  }

  // A side effect waits for the chain's transfers, since one of them might yet fail.
  const bool guarded = op.type->has_side_effects || (op.extras != nullptr && op.extras->has_seen);
  if ((guarded && chain.transfers + chain.exchanges > 0) ||
      (op.type->is_transfer && chain.transfers >= Limits::kMaxPostedPerChain)) {
    op.wait = Wait::kTransfers;
    return std::nullopt;
  }
  return guarded && !op.type->is_composite ? chain.failures.guard(op.ensure_extras()) : Status();
}

void Session::release_inputs(Op& op) {
  for (const Id id : op.release) objects_.free(id, heard_);
}

Status Session::account_for_failure(Op& op, const Status& cause) {
  Chain& chain = *op.chain;
  Status error = blame(op, cause);
  // All ops of a stopped chain share the failure of the first.
  if (op.stopped()) chain.stopped = error;
  worker_.counters().failed_ops += op.credited;
  report(op, error);
  return error;
}

void Session::report(const Op& op, const Status& error) {
  if (error.code() == ErrorCode::kCancelled) return;
  Chain& chain = *op.chain;
  const bool skipped = error.code() == ErrorCode::kSkipped;
  const std::uint64_t serial = skipped ? 0 : chain.failures.record(error);
  if ((skipped || serial != 0) && op.reported && !closed()) {
    listener_->on_failure(chain.name, serial, chain.scope, error);
  }
}

void Session::finish(Op& op, Status status) {
  const std::unique_ptr<Op> owned(&op);
  op.activity = {};
  // A side effect that did happen must not be reported as cancelled.
  if (op.stopped() && !(status.ok() && op.type->has_side_effects)) status = op.chain->stopped;
  if (!status.ok()) status = account_for_failure(op, status);
  if (op.extras != nullptr && !op.extras->turns.empty()) end_turns(op, status);

  for (const Ref<Object>& output : op.outputs) {
    if (!output->resolved()) output->resolve(status);
  }
  wake_all(op.followers);
  if (op.reported && !closed()) listener_->on_credit(op.chain->name, op.credit_bytes);
  chains_.remove(op);
  --queued_ops_;
  credited_ops_ -= op.credited;
  queued_bytes_ -= op.credit_bytes;
  ++ended_ops_;
  ++worker_.counters().ended_ops;

  if (op.extras != nullptr && op.extras->on_end) {
    op.extras->outcome.status = std::move(status);
    op.extras->on_end(std::move(op.extras->outcome));
  }
}

}  // namespace opchain::daemon
