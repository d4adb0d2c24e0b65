// One thread that serves a gRPC completion queue, tasks and timers.
#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <atomic>
#include <coroutine>
#include <list>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "proto/task.h"

namespace opchain::wire {

// What every tag on a loop's queue points to.
class Tag {
 public:
  virtual void complete(bool ok) = 0;
  void* tag() { return this; }

 protected:
  ~Tag() = default;
};

class EventLoop final : public Loop, private Tag {
 public:
  explicit EventLoop(std::unique_ptr<grpc::CompletionQueue> queue);
  // Every call on the queue must have ended. Tasks and timers that haven't run never will.
  ~EventLoop();

  grpc::CompletionQueue* queue() const { return queue_.get(); }

  void post(Task task) override;
  Time now() const override { return std::chrono::steady_clock::now(); }
  TimerId call_at(Time time, std::function<void()> task) override;
  void cancel(TimerId timer) override { timers_.erase(timer); }

  // From the loop's thread: a message is likely within microseconds, so poll for a moment before
  // sleeping. Waking a sleeping thread costs about as much as the rest of a round trip.
  void expect_more();
  static constexpr std::chrono::microseconds kPollTime{100};
  // From the loop's thread: calls `poll` between all other work until it returns false. The loop
  // doesn't sleep meanwhile.
  void keep_polling(std::function<bool()> poll) { pollers_.push_back(std::move(poll)); }

 private:
  void run();
  void run_tasks();
  void run_timers();
  void run_pollers();
  void complete(bool ok) override;

  std::unique_ptr<grpc::CompletionQueue> queue_;

  std::vector<Task> tasks_;
  std::vector<Task> running_;
  std::map<TimerId, std::function<void()>> timers_;
  std::uint64_t timers_set_ = 0;
  std::list<std::function<bool()>> pollers_;
  Time poll_until_;
  bool stopped_ = false;

  // Tasks from other threads. The alarm is set exactly while there are some.
  std::mutex inbox_mutex_;
  std::vector<Task> inbox_;
  grpc::Alarm alarm_;

  std::thread thread_;
};

// One gRPC operation at a time, awaited on the loop's thread:
//
//   stream.Read(&message, step.begin());
//   const bool ok = co_await step;
//
// It may also be awaited later, or when nothing was begun, which is how a call waits for a write
// that someone else started.
class Step : public Tag {
 public:
  void* begin() {
    pending_ = true;
    return tag();
  }
  bool pending() const { return pending_; }

  void complete(bool ok) override {
    pending_ = false;
    ok_ = ok;
    if (waiter_) std::exchange(waiter_, nullptr).resume();
  }

  auto operator co_await() {
    struct Awaiter {
      Step* step;
      bool await_ready() const { return !step->pending_; }
      void await_suspend(std::coroutine_handle<> waiter) const { step->waiter_ = waiter; }
      bool await_resume() const { return step->ok_; }
    };
    return Awaiter{this};
  }

 private:
  std::coroutine_handle<> waiter_;
  bool pending_ = false;
  bool ok_ = true;
};

}  // namespace opchain::wire
