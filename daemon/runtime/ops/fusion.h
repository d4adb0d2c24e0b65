// Finds the ops that can run in one kernel with the one at the front of their chain.
#pragma once

#include <memory>

#include "daemon/runtime/ops/placement.h"

namespace opchain::daemon {

// A first op and some that follow it directly: pointwise ops of its shape, views of other tensors
// in between, and perhaps a reduction at the end. An output that only the run uses, and that the
// client has let go of, gets no memory.
class FusedRun {
 public:
  // Below so many elements, looking for a run costs about what it would save.
  static constexpr std::int64_t kMinElements = 8192;

  // `first` is a pointwise op that has been planned. Null if it is to run alone. Otherwise all of
  // the run has started: its releases have taken effect, and its outputs have their memory.
  static std::unique_ptr<FusedRun> start(Op& first);

  Fused fused() const { return {calls_}; }
  // The other ops stay on their chain, and end with this status when their turn comes.
  void end(const Status& status);

 private:
  friend class RunFinder;

  struct Member {
    Op* op;
    Views inputs;
    bool stored = false;
  };

  bool place_outputs();
  Ref<Storage> reusable_storage(const TensorView& output) const;

  absl::InlinedVector<Member, 8> members_;
  absl::InlinedVector<Op*, 4> views_;
  std::vector<Call> calls_;
};

}  // namespace opchain::daemon
