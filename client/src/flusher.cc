#include "client/src/flusher.h"

#include <sys/prctl.h>

#include <algorithm>
#include <ranges>

#include "client/src/link.h"

namespace opchain::detail {
namespace {

using std::chrono::microseconds;

constexpr microseconds kPause{50};
// While the callers send their batches themselves, ticks only take their processor away.
constexpr microseconds kLongestPause{800};
constexpr unsigned long kTimerSlackNs = 5000;

}  // namespace

Flusher::Flusher() : thread_([this] { run(); }) {}

Flusher::~Flusher() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Flusher::watch(std::shared_ptr<Link> link) {
  const std::lock_guard lock(mutex_);
  arrivals_.push_back(std::move(link));
  changed_.notify_one();
}

void Flusher::run() {
  ::prctl(PR_SET_TIMERSLACK, kTimerSlackNs);
  std::vector<std::shared_ptr<Link>> watched;
  microseconds pause = kPause;
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || !arrivals_.empty() || !watched.empty(); });
    if (stopping_) return;
    if (!arrivals_.empty()) pause = kPause;
    watched.append_range(std::views::as_rvalue(arrivals_));
    arrivals_.clear();
    lock.unlock();

    std::this_thread::sleep_for(pause);
    bool needed = false;
    std::erase_if(watched, [&](const std::shared_ptr<Link>& link) {
      const Link::Tick tick = link->tick();
      needed |= tick != Link::Tick::kBusy;
      return tick == Link::Tick::kDone;
    });
    pause = needed ? kPause : std::min(2 * pause, kLongestPause);
    lock.lock();
  }
}

}  // namespace opchain::detail
