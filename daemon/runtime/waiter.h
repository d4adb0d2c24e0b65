// How ops wait without a thread: each is in at most one list, of the ready or of those who wait for
// one thing.
#pragma once

#include <boost/intrusive/list.hpp>
#include <functional>

namespace opchain::daemon {

class ReadyQueue;

using AutoUnlinkHook =
    boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

class Waiter : public AutoUnlinkHook {
 public:
  explicit Waiter(ReadyQueue& queue) : queue_(queue) {}

  // Has the waiter look at its situation again, later. Needless calls do no harm.
  void wake();
  bool awake() const { return awake_; }

 private:
  friend ReadyQueue;

  ReadyQueue& queue_;
  bool awake_ = false;
};

using WaiterList = boost::intrusive::list<Waiter, boost::intrusive::constant_time_size<false>>;

inline void wake_all(WaiterList& waiters) {
  while (!waiters.empty()) waiters.front().wake();
}

class ReadyQueue {
 public:
  // `schedule` must arrange for a turn: some calls of pop(), and then one of end_turn().
  explicit ReadyQueue(std::function<void()> schedule) : schedule_(std::move(schedule)) {}

  void request_turn() {
    if (!std::exchange(scheduled_, true)) schedule_();
  }
  Waiter* pop() {
    if (ready_.empty()) return nullptr;
    Waiter& waiter = ready_.front();
    ready_.pop_front();
    waiter.awake_ = false;
    return &waiter;
  }
  void end_turn() {
    scheduled_ = false;
    if (!ready_.empty()) request_turn();
  }

 private:
  friend Waiter;

  std::function<void()> schedule_;
  WaiterList ready_;
  bool scheduled_ = false;
};

inline void Waiter::wake() {
  if (std::exchange(awake_, true)) return;
  unlink();
  queue_.ready_.push_back(*this);
  queue_.request_turn();
}

}  // namespace opchain::daemon
