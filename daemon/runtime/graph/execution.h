// One call's way through a plan: all of it that needs no waiting.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <array>

#include "daemon/runtime/graph/function.h"
#include "daemon/runtime/graph/plan.h"

namespace opchain::daemon {

class Execution {
 public:
  Execution(Op& op, Ref<Function> function) : op_(op), function_(std::move(function)) {}
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  ~Execution();

  // Comes first. `arguments` are inputs of the op that have resolved, and suit the function. The op
  // lets go of them, so that those it has released can be written over.
  Status start(std::span<const Ref<Object>> arguments);

  // Goes on to a step that needs the device, the disk, memory or other ranks. Its inputs are sound,
  // unless it is a collective, and the outputs that could reuse storage have it. Null at the end,
  // and when other work should have a turn.
  PlanStep* advance();
  // For that step.
  void complete(const Status& status);
  // In place of that for a kBranch, which is such a step if the host can't address its condition.
  void complete_branch(const Status& status, bool condition);
  // `cause` as a failure of that step.
  Status blame_step(const Status& cause) const;
  // Set once a failure has cut short a `cond` or a loop with collectives in it, after which this
  // rank can't know which of its collectives would meet which of the others'.
  const Status& derailment() const { return derailment_; }
  // A failure that spoils no value.
  void report(const Status& error);
  const Graph& graph() const { return function_->graph(); }
  bool ended() const { return next_ == plan_->steps.size(); }

  const std::atomic<bool>& abandoned() const { return plan_->abandoned; }
  // The latest failure, which has been reported.
  const Status& status() const { return status_; }

 private:
  bool begin(PlanStep& step);
  bool begin_op(PlanStep& step);
  void find_storage(Slot& output);
  void leave(const PlanStep& step);
  void fail(const PlanStep& step, const Status& error);
  void cut_short(const PlanStep& step);
  bool turn_is_over();

  Op& op_;
  Ref<Function> function_;
  std::unique_ptr<Plan> plan_;
  PlanStep* current_ = nullptr;
  std::size_t next_ = 0;

  // Small buffers that have just died. A trip through the heap takes as long as a small op.
  std::array<Ref<Storage>, 4> spares_;
  std::size_t next_spare_ = 0;

  std::int64_t weight_ = 0;
  Time turn_end_;

  Status status_;
  Status derailment_;
  std::size_t failures_ = 0;
  bool skipped_ = false;
  absl::flat_hash_set<std::uint64_t> reported_;
};

}  // namespace opchain::daemon
