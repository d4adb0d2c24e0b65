// Hands work to an op's device, on its chain's stream.
#pragma once

#include "daemon/runtime/ops/placement.h"
#include "daemon/runtime/worker.h"

namespace opchain::daemon {

// Converts `input` into `output`, which may have any strides. It refers to the pointer itself.
inline Call conversion(const Op& op, const TensorView* const& input, const TensorView& output) {
  static const Attributes kNone;
  return {*find_op("astype"), kNone, {&input, 1}, output, output.dtype, op.abandoned};
}

// `co_await Launch(op, work)` runs a Call, a Fused or a Task, and gives its Status.
class Launch final : public Condition {
 public:
  Launch(Op& op, const auto& work)
      : op_(op), completion_(op), ended_(stream_for(op).enqueue(work, completion_)) {}

  bool met() const override { return ended_ || completion_.done(); }
  bool await_ready() const { return met(); }
  void await_suspend(std::coroutine_handle<> /*op's activity*/) {
    op_.wait = Wait::kDevice;
    op_.condition = this;
  }
  Status await_resume() { return ended_ ? *std::move(ended_) : completion_.status(); }

 private:
  static Stream& stream_for(const Op& op) {
    auto& streams = op.chain->streams;
    if (streams.size() <= op.device) streams.resize(op.device + 1);
    if (streams[op.device] == nullptr) {
      streams[op.device] = op.session.worker().places()[op.device].device->make_stream();
    }
    return *streams[op.device];
  }

  Op& op_;
  Completion completion_;
  std::optional<Status> ended_;
};

}  // namespace opchain::daemon
