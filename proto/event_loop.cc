#include "proto/event_loop.h"

#include <grpc/support/time.h>

#include <ranges>

namespace opchain::wire {
namespace {

using std::chrono::microseconds;

// Tasks that keep posting tasks let the sockets in this often.
constexpr microseconds kTaskSlice{200};

gpr_timespec from_now(Duration wait) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(std::chrono::nanoseconds(wait).count(), GPR_TIMESPAN));
}

}  // namespace

EventLoop::EventLoop(std::unique_ptr<grpc::CompletionQueue> queue) : queue_(std::move(queue)) {
  const std::lock_guard lock(inbox_mutex_);
  thread_ = std::thread([this] { run(); });
}

EventLoop::~EventLoop() {
  post([this] { stopped_ = true; });
  thread_.join();
  queue_->Shutdown();
  void* tag = nullptr;
  bool ok = false;
  while (queue_->Next(&tag, &ok)) {
  }
}

void EventLoop::post(Task task) {
  if (std::this_thread::get_id() == thread_.get_id()) {
    tasks_.push_back(std::move(task));
    return;
  }
  const std::lock_guard lock(inbox_mutex_);
  inbox_.push_back(std::move(task));
  if (inbox_.size() == 1) alarm_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), tag());
}

void EventLoop::complete(bool /*ok*/) {
  const std::lock_guard lock(inbox_mutex_);
  tasks_.append_range(std::views::as_rvalue(inbox_));
  inbox_.clear();
}

Loop::TimerId EventLoop::call_at(Time time, std::function<void()> task) {
  const TimerId id(time, ++timers_set_);
  timers_.emplace(id, std::move(task));
  return id;
}

void EventLoop::expect_more() { poll_until_ = now() + kPollTime; }

void EventLoop::run() {
  // Waits for the constructor to finish.
  {
    const std::lock_guard lock(inbox_mutex_);
  }
  while (!stopped_) {
    const Time time = now();
    const bool polling = time < poll_until_ || !pollers_.empty();
    gpr_timespec deadline = gpr_inf_future(GPR_CLOCK_MONOTONIC);
    if (polling || !tasks_.empty()) {
      deadline = gpr_inf_past(GPR_CLOCK_MONOTONIC);
    } else if (!timers_.empty()) {
      deadline = from_now(timers_.begin()->first.first - time);
    }

    void* tag = nullptr;
    bool ok = false;
    if (queue_->AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT) {
      static_cast<Tag*>(tag)->complete(ok);
    } else if (polling && tasks_.empty()) {
      std::this_thread::yield();
    }
    run_timers();
    run_pollers();
    run_tasks();
  }
}

void EventLoop::run_tasks() {
  if (tasks_.empty()) return;
  const Time end = now() + kTaskSlice;
  do {
    running_.swap(tasks_);
    for (Task& task : running_) task();
    running_.clear();
  } while (!tasks_.empty() && now() < end);
}

void EventLoop::run_pollers() {
  for (auto poll = pollers_.begin(); poll != pollers_.end();) {
    poll = (*poll)() ? std::next(poll) : pollers_.erase(poll);
  }
}

void EventLoop::run_timers() {
  if (timers_.empty()) return;
  const Time time = now();
  while (!timers_.empty() && timers_.begin()->first.first <= time) {
    timers_.extract(timers_.begin()).mapped()();
  }
}

}  // namespace opchain::wire
