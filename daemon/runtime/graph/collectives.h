// The collectives of one call. The call waits for each where it stands, except that a send goes on
// beside it, so that two ranks may both send first.
#pragma once

#include <list>

#include "daemon/runtime/graph/execution.h"
#include "daemon/runtime/mirror.h"

namespace opchain::daemon {

class Collectives {
 public:
  Collectives(Op& op, Execution& execution) : op_(op), execution_(execution) {}

  // For the execution's current step. `placed` is whether its outputs have found memory. This
  // and end() are for Nested.
  Activity begin(const PlanStep& step, const Status& placed);
  // What the call must attend() to before it goes on, if anything.
  Exchange* awaited();
  // The step's status.
  Activity end();

  // After the last step: the sends are to be awaited, without holding up the chain.
  void finish();

 private:
  static constexpr std::size_t kMaxSends = 1024;

  Activity mirror_and_start(Entry entry);
  void start(Entry& entry);

  Op& op_;
  Execution& execution_;
  Mirror mirror_{op_};
  std::unique_ptr<Exchange> current_;
  Status status_;
  std::list<std::unique_ptr<Exchange>> sends_;
  // Whether the current step is in a branch or a loop.
  bool nested_ = false;
  std::size_t most_sends_ = kMaxSends;
};

}  // namespace opchain::daemon
