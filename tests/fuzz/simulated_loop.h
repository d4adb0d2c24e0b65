// An event loop and a reactor in one, which its caller turns by hand, and whose timeouts take no
// time.
#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "proto/bulk/reactor.h"

namespace opchain::fuzz {

// Non-blocking.
std::pair<Descriptor, Descriptor> socket_pair();

class SimulatedLoop final : public wire::Reactor {
 public:
  // Runs what is due and what has been posted so far. Returns whether there was anything.
  bool step();
  // For a moment, or until another thread posts a task.
  void await_task();
  // Moves the clock on to the next timer, if that is before `limit`.
  bool skip_to_timer(Time limit);

  void post(Task task) override;
  // Each reading takes longer than any turn or spin, so ops interleave as finely as they can.
  Time now() const override { return Time(Duration(clock_ += kReading.count())); }
  TimerId call_at(Time time, std::function<void()> task) override;
  void cancel(TimerId timer) override { timers_.erase(timer); }

  void when_ready(int socket, short events, Duration patience,
                  std::function<void(bool)> done) override;
  // No address is ever dialled: `listener` gets the other end of a socket pair.
  void when_connected(const Address& address, Duration patience,
                      std::function<void(Result<Descriptor>)> done) override;
  void lose_patience() override { patient_ = false; }

  std::function<void(Descriptor)> listener = [](Descriptor) {};

 private:
  static constexpr Duration kReading = std::chrono::microseconds(400);

  struct Watch {
    Descriptor socket;
    short events;
    Time deadline;
    std::function<void(bool)> done;
  };

  void check_watches(Time time);

  mutable std::atomic<Duration::rep> clock_ = 0;
  std::map<TimerId, std::function<void()>> timers_;
  std::uint64_t timers_set_ = 0;
  std::list<Watch> watches_;
  bool patient_ = true;

  std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<Task> tasks_;
};

}  // namespace opchain::fuzz
