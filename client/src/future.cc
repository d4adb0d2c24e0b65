#include <opchain/future.h>

#include <future>
#include <optional>
#include <thread>

#include "client/src/caller.h"
#include "client/src/context.h"
#include "client/src/fork.h"

namespace opchain::detail {
namespace {

// About two round trips on one host. Waking a sleeping thread would add a third to each.
constexpr std::chrono::microseconds kSpin{150};
// Keeps a deadline within the clock's range.
constexpr std::chrono::duration<double> kLongestWait = std::chrono::years(100);

}  // namespace

void resolve(FutureState& future, const Status& status) {
  future.resolve(status.ok() ? nullptr : std::make_exception_ptr(status.error()));
}

void FutureState::resolve(std::exception_ptr failure) {
  std::unique_lock lock(mutex_);
  failure_ = std::move(failure);
  ready_.store(true, std::memory_order_release);
  std::vector<std::function<void()>> continuations = std::exchange(continuations_, {});
  lock.unlock();
  resolved_.notify_all();
  for (auto& continuation : continuations) context_->continuations.submit(std::move(continuation));
}

void FutureState::wait() {
  while (!wait_for(kLongestWait)) {
  }
}

bool FutureState::wait_for(std::chrono::duration<double> timeout) {
  if (ready()) return true;
  refuse_if_forked();
  const auto now = std::chrono::steady_clock::now;
  std::optional<LinkList::Attendance> attendance(std::in_place, context_->links);
  const Time start = now();
  const Time end =
      start + std::chrono::duration_cast<Duration>(std::clamp(timeout, {}, kLongestWait));
  const auto attempt = [&](Duration slice) {
    while (attendance && !ready() && now() < std::min(end, start + kSpin)) {
      if (!attendance->poll()) std::this_thread::yield();
    }
    attendance.reset();
    if (ready()) return true;
    std::unique_lock lock(mutex_);
    return resolved_.wait_until(lock, std::min(end, now() + slice), [this] { return ready(); }) ||
           now() >= end;
  };
  wait_until(attempt, [this] { return Progress{moved_bytes, total_bytes}; });
  return ready();
}

void FutureState::throw_if_failed() const {
  if (failure_ == nullptr) return;
  try {
    std::rethrow_exception(failure_);
  } catch (const Error& error) {
    if (!forked()) context_->failures.mark_seen(error.details()->id);
    throw;
  }
}

bool FutureState::continue_with(std::function<void()> continuation) {
  refuse_if_forked();
  const std::lock_guard lock(mutex_);
  if (ready()) return false;
  continuations_.push_back(std::move(continuation));
  return true;
}

}  // namespace opchain::detail
