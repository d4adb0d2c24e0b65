#include <opchain/future.h>

#include <future>
#include <thread>

#include "client/src/context.h"

namespace opchain::detail {
namespace {

// About two round trips on one host. Waking a sleeping thread would add a third to each.
constexpr std::chrono::microseconds kSpin{150};
// Keeps a deadline within the clock's range.
constexpr std::chrono::duration<double> kLongestWait = std::chrono::years(100);

}  // namespace

void Context::wait_for_saves() {
  if (unfinished_saves == 0) return;
  const auto reached = std::make_shared<std::promise<void>>();
  disk.submit([reached] { reached->set_value(); });
  reached->get_future().wait();
}

void resolve(FutureState& future, const Status& status) {
  future.resolve(status.ok() ? nullptr : std::make_exception_ptr(status.error()));
}

void FutureState::resolve(std::exception_ptr failure) {
  std::unique_lock lock(mutex_);
  failure_ = std::move(failure);
  ready_.store(true, std::memory_order_release);
  std::function<void()> continuation = std::exchange(continuation_, nullptr);
  lock.unlock();
  resolved_.notify_all();
  if (continuation) context_->continuations.submit(std::move(continuation));
}

void FutureState::wait() {
  if (ready()) return;
  const auto spin_end = std::chrono::steady_clock::now() + kSpin;
  do {
    std::this_thread::yield();
    if (ready()) return;
  } while (std::chrono::steady_clock::now() < spin_end);
  std::unique_lock lock(mutex_);
  resolved_.wait(lock, [this] { return ready(); });
}

bool FutureState::wait_for(std::chrono::duration<double> timeout) {
  std::unique_lock lock(mutex_);
  return resolved_.wait_for(lock, std::min(timeout, kLongestWait), [this] { return ready(); });
}

void FutureState::throw_if_failed() const {
  if (failure_ == nullptr) return;
  try {
    std::rethrow_exception(failure_);
  } catch (const Error& error) {
    context_->failures.mark_seen(error.details()->id);
    throw;
  }
}

bool FutureState::continue_with(std::function<void()> continuation) {
  const std::lock_guard lock(mutex_);
  if (ready()) return false;
  continuation_ = std::move(continuation);
  return true;
}

}  // namespace opchain::detail
