// The part of a cluster that its tensors and futures keep alive.
#pragma once

#include <opchain/future.h>

#include <atomic>

#include "client/src/failure_ledger.h"
#include "client/src/host_memory.h"
#include "client/src/link_list.h"
#include "client/src/outstanding.h"
#include "core/task_threads.h"

namespace opchain::detail {

struct Context {
  LinkList links;
  const std::shared_ptr<HostMemory> host_memory = std::make_shared<HostMemory>();
  FailureLedger failures;
  // Users' code runs here and never on the I/O thread, so it may call anything.
  TaskThreads continuations{1};
  // Writes files on the client's disk, in order.
  TaskThreads disk{1};
  Outstanding saves;
  // Held from a save's first export until it is queued. An export can hold a later op's memory
  // back, so it mustn't come to wait behind a save of that op.
  std::timed_mutex save_order;
  // How many live seats have Seat::may_await_later_ops.
  std::atomic<int> seats_awaiting_later_ops = 0;
};

void resolve(FutureState& future, const Status& status);

}  // namespace opchain::detail
