// An event loop, as the code that runs on one sees it.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <utility>

namespace opchain {

using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::steady_clock::duration;

class Loop {
 public:
  using TimerId = std::pair<Time, std::uint64_t>;
  using Task = std::move_only_function<void()>;

  // From any thread. Tasks run in order, and never within this call.
  virtual void post(Task task) = 0;

  virtual Time now() const = 0;

  // From the loop's thread only. Cancelling a timer that has fired does nothing.
  virtual TimerId call_at(Time time, std::function<void()> task) = 0;
  virtual void cancel(TimerId timer) = 0;

 protected:
  ~Loop() = default;
};

// A call_at() that can't outlive its owner.
class Timer {
 public:
  Timer() = default;
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { cancel(); }

  // Replaces any earlier setting. The task may set or destroy its own timer.
  void set(Loop& loop, Time time, std::function<void()> task) {
    cancel();
    loop_ = &loop;
    id_ = loop.call_at(time, [this, task = std::move(task)] {
      loop_ = nullptr;
      task();
    });
  }
  void cancel() {
    if (pending()) std::exchange(loop_, nullptr)->cancel(id_);
  }
  bool pending() const { return loop_ != nullptr; }

 private:
  Loop* loop_ = nullptr;
  Loop::TimerId id_;
};

}  // namespace opchain
