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
  // Of the small tensors that saves have fetched ahead of their turn.
  std::atomic<std::size_t> unsaved_bytes = 0;
  // The sum of Seat::unpaired over the live seats.
  std::atomic<std::uint64_t> unpaired = 0;
};

void resolve(FutureState& future, const Status& status);

}  // namespace opchain::detail
