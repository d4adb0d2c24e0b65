#include "tests/fuzz/simulated_loop.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

namespace opchain::fuzz {

std::pair<Descriptor, Descriptor> socket_pair() {
  int ends[2];
  check_invariant(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0,
                  "no descriptors have leaked");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

bool SimulatedLoop::step() {
  const Time time = now();
  check_watches(time);
  bool fired = false;
  for (; !timers_.empty() && timers_.begin()->first.first <= time; fired = true) {
    timers_.extract(timers_.begin()).mapped()();
  }

  std::unique_lock lock(mutex_);
  std::vector<Task> tasks = std::exchange(tasks_, {});
  lock.unlock();
  for (Task& task : tasks) task();
  return fired || !tasks.empty();
}

void SimulatedLoop::check_watches(Time time) {
  watches_.remove_if([&](Watch& watch) {
    pollfd question{watch.socket.get(), watch.events, 0};
    const bool ready = ::poll(&question, 1, 0) > 0;
    if (!ready && patient_ && time < watch.deadline) return false;
    post(std::bind_front(std::move(watch.done), ready));
    return true;
  });
}

void SimulatedLoop::await_task() {
  std::unique_lock lock(mutex_);
  posted_.wait_for(lock, std::chrono::milliseconds(10), [this] { return !tasks_.empty(); });
}

bool SimulatedLoop::skip_to_timer(Time limit) {
  Time next = timers_.empty() ? limit : timers_.begin()->first.first;
  for (const Watch& watch : watches_) next = std::min(next, watch.deadline);
  if (next >= limit) return false;
  clock_ = std::max(next, now()).time_since_epoch().count();
  return true;
}

void SimulatedLoop::post(Task task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  posted_.notify_one();
}

Loop::TimerId SimulatedLoop::call_at(Time time, std::function<void()> task) {
  return timers_.emplace(TimerId(time, ++timers_set_), std::move(task)).first->first;
}

void SimulatedLoop::when_ready(int socket, short events, Duration patience,
                               std::function<void(bool)> done) {
  const Time deadline = patience == wire::kForever ? Time::max() : now() + patience;
  watches_.push_back(
      {Descriptor(::fcntl(socket, F_DUPFD_CLOEXEC, 0)), events, deadline, std::move(done)});
}

void SimulatedLoop::when_connected(const Address& /*address*/, Duration /*patience*/,
                                   std::function<void(Result<Descriptor>)> done) {
  post([this, done = std::move(done)] {
    auto [near, far] = socket_pair();
    listener(std::move(far));
    done(std::move(near));
  });
}

}  // namespace opchain::fuzz
