#include "client/src/caller.h"

namespace opchain::detail {

Caller& Caller::current() {
  thread_local Caller caller;
  return caller;
}

void wait_until(absl::FunctionRef<bool(Duration)> attempt, absl::FunctionRef<Progress()> progress) {
  using namespace std::chrono_literals;
  Supervisor* const supervisor = Caller::current().supervisor;
  while (supervisor == nullptr) {
    if (attempt(24h)) return;
  }
  while (!supervisor->block([&] { return attempt(50ms); })) supervisor->check(progress());
}

void wait_until(absl::FunctionRef<bool(Duration)> attempt) {
  wait_until(attempt, [] { return Progress(); });
}

void wait_until(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
                absl::FunctionRef<bool()> done) {
  while (!done()) {
    lock.unlock();
    wait_until([&](Duration timeout) {
      std::unique_lock own(*lock.mutex());
      return changed.wait_for(own, timeout, done);
    });
    lock.lock();
  }
}

}  // namespace opchain::detail
