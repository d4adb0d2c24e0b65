// The part of a cluster that its tensors and futures keep alive.
#pragma once

#include <opchain/future.h>

#include <atomic>

#include "client/src/failure_ledger.h"
#include "core/task_threads.h"

namespace opchain::detail {

struct Context {
  // For those that have been asked for.
  void wait_for_saves();

  FailureLedger failures;
  // Users' code runs here and never on the I/O thread, so it may call anything.
  TaskThreads continuations{1};
  // Writes files on the client's disk, in order.
  TaskThreads disk{1};
  std::atomic<std::size_t> unfinished_saves = 0;
};

void resolve(FutureState& future, const Status& status);

}  // namespace opchain::detail
