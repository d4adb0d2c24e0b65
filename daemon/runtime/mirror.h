// Host copies of a rank's tensors, for an engine that can't address the memory of its device.
#pragma once

#include <vector>

#include "daemon/runtime/turns.h"

namespace opchain::daemon {

// `co_await Nested(op, activity)` lets a part of the op's work run to its end, and gives its
// Status.
class Nested final : public Condition {
 public:
  Nested(Op& op, Activity part) : op_(op), part_(std::move(part)) {}

  bool met() const override;
  bool await_ready() const { return part_.done(); }
  void await_suspend(std::coroutine_handle<> /*op's activity*/) const {
    awaited_ = std::exchange(op_.condition, this);
  }
  Status await_resume() { return part_.take_status(); }

 private:
  Op& op_;
  Activity part_;
  // What the part waits for.
  mutable const Condition* awaited_ = nullptr;
};

// It serves one exchange at a time. Its activities are for Nested, and the op may have been posted.
class Mirror {
 public:
  explicit Mirror(Op& op) : op_(op) {}

  bool is_needed(const Entry& entry) const;

  // Puts host memory in the place of each buffer that has storage, and copies the inputs there.
  // After a failure, no engine may get the buffers.
  Activity stand_in(Contribution& own);
  // The same for an output alone.
  Activity stand_in(HeldBytes& output);
  // Once the exchange has ended so. The outputs go to the device if it has succeeded.
  Activity write_back(const Status& outcome) {
    return outputs_.empty() ? outcome : copy_outputs(outcome);
  }

 private:
  struct Pair {
    HeldTensor device;
    HeldTensor host;
  };

  Pair replace(HeldBytes& buffer, Ref<Storage> host) const;
  Activity copy_outputs(Status outcome);

  Op& op_;
  std::vector<Pair> outputs_;
};

}  // namespace opchain::daemon
