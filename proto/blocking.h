// From a plain thread into a coroutine.
#pragma once

#include <future>

#include "proto/task.h"

namespace opchain::wire {

// The coroutine owns the promise, as the waiting thread may be gone before set_value() returns.
template <class T>
Detached fulfil(Async<T> work, std::promise<T> promise) {
  T result = co_await work;
  promise.set_value(std::move(result));
}

// Starts `work` on this thread and waits for its end, so never call it on a loop that `work` needs.
template <class T>
T block_on(Async<T> work) {
  std::promise<T> promise;
  std::future<T> result = promise.get_future();
  fulfil(std::move(work), std::move(promise));
  return result.get();
}

}  // namespace opchain::wire
