// Hands work to an op's device, on its chain's stream.
#pragma once

#include "daemon/runtime/ops/placement.h"
#include "daemon/runtime/worker.h"

namespace opchain::daemon {

// Converts `input` into `output`, which may have any strides. It refers to the pointer itself.
inline Call conversion(const Op& op, const TensorView* const& input, const TensorView& output) {
  return {*find_op("astype"), kNoAttributes, {&input, 1}, output, output.dtype, op.abandoned};
}

// A copy of any size between two devices of the worker. The destination is dense.
struct Crossing {
  const HeldTensor& source;
  const HeldTensor& destination;
};

// A wait until something other than an op may use a tensor's memory in this way.
struct Settling {
  const HeldTensor& tensor;
  Access access;
};

// The chain's stream on that device.
inline Stream& stream_for(const Op& op, std::uint32_t device) {
  auto& streams = op.chain->streams;
  if (streams.size() <= device) streams.resize(device + 1);
  if (streams[device] == nullptr) {
    streams[device] = op.session.worker().places()[device].device->make_stream();
  }
  return *streams[device];
}

// Whether the host can address the tensors of the op's device.
inline bool on_host(const Op& op) {
  return op.device == kHostDevice || op.session.worker().places()[op.device].on_host;
}

// These begin some work, and return as Stream::enqueue() does. All but the last two need the op to
// be at the front of its chain.
inline std::optional<Status> begin_work(Op& op, const auto& work, Event& done) {
  return stream_for(op, op.device).enqueue(work, done);
}
inline std::optional<Status> begin_work(Op& op, const Read& read, Event& done) {
  return stream_for(op, op.device).read(read, done);
}
inline std::optional<Status> begin_work(Op& op, const Write& write, Event& done) {
  return stream_for(op, op.device).write(write, done);
}
std::optional<Status> begin_work(Op& op, const Crossing& crossing, Event& done);
std::optional<Status> begin_work(Op& op, const Settling& settling, Event& done);

// `co_await Launch(op, work)` does any of that work, and gives its Status.
class Launch final : public Condition {
 public:
  Launch(Op& op, const auto& work)
      : op_(op), completion_(op), ended_(begin_work(op, work, completion_)) {}

  bool met() const override { return ended_ || completion_.done(); }
  bool await_ready() const { return met(); }
  void await_suspend(std::coroutine_handle<> /*op's activity*/) {
    op_.wait = Wait::kDevice;
    op_.condition = this;
  }
  Status await_resume() { return ended_ ? *std::move(ended_) : completion_.status(); }

 private:
  Op& op_;
  Completion completion_;
  std::optional<Status> ended_;
};

}  // namespace opchain::daemon
