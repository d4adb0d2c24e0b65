#include "daemon/collective/ucc/driver.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>

#include "daemon/collective/ucc/pace.h"
#include "daemon/collective/ucc/team.h"

namespace opchain::daemon::ucc {

using namespace std::chrono_literals;

class Driver::Shared : public std::enable_shared_from_this<Shared> {
 public:
  Shared(const Library& library, Loop& loop, Listener& listener, std::uint32_t rank,
         std::uint32_t ranks)
      : library_(library), loop_(loop), listener_(listener), rank_(rank), delivered_(ranks) {}

 private:
  friend Driver;

  template <class Change>
  void change(Change apply) {
    {
      const std::lock_guard lock(mutex_);
      apply();
    }
    changed_.notify_one();
  }

  bool stopped() const { return stop_.stop_requested(); }

  // A stop is requested under the lock, so the loop is still there for as long as this holds it.
  void report(std::function<void(Listener&)> event) {
    const std::lock_guard lock(mutex_);
    if (stopped()) return;
    loop_.post([self = shared_from_this(), event = std::move(event)] {
      if (!self->stopped()) event(self->listener_);
    });
  }

  void work() {
    {
      // It outlives the team, which may still point into it.
      Steps job;
      Team team(library_, stop_.get_token());
      Status status =
          team.join(rank_, delivered_.size(), [this](std::string_view own) { return gather(own); });
      while (status.ok() && !stopped()) {
        report([](Listener& listener) { listener.finished(); });
        if (take_next(team, job)) status = run(team, job);
      }
      if (!status.ok()) report([status](Listener& listener) { listener.failed(status); });
    }
    closed_ = true;
  }

  std::optional<std::string> gather(std::string_view own) {
    report([bytes = std::string(own)](Listener& listener) { listener.share(bytes); });
    std::unique_lock lock(mutex_);
    delivered_[rank_].emplace_back(own);
    std::string all;
    for (std::deque<std::string>& from_rank : delivered_) {
      changed_.wait(lock, [&] { return stopped() || !from_rank.empty(); });
      if (stopped() || from_rank.front().size() != own.size()) return std::nullopt;
      all += from_rank.front();
      from_rank.pop_front();
    }
    return all;
  }

  // False if stopped.
  bool take_next(const Team& team, Steps& job) {
    const Pace pace(1ms, 5ms);
    std::unique_lock lock(mutex_);
    while (!stopped() && jobs_.empty()) {
      if (unsettled_ == 0) {
        changed_.wait(lock);
        continue;
      }
      lock.unlock();
      team.progress();
      const Duration nap = pace.nap();
      if (nap == Duration::zero()) std::this_thread::yield();
      lock.lock();
      if (nap > Duration::zero() && jobs_.empty()) changed_.wait_for(lock, nap);
    }
    if (stopped()) return false;
    job = std::move(jobs_.front());
    jobs_.pop_front();
    return true;
  }

  Status run(Team& team, Steps& job) const {
    for (Step& step : job) {
      if (stopped()) break;
      if (Call* const call = std::get_if<Call>(&step)) {
        OPCHAIN_RETURN_IF_FAILED(team.run(*call));
      } else {
        std::get<std::function<void()>>(step)();
      }
    }
    return {};
  }

  const Library& library_;
  Loop& loop_;
  Listener& listener_;
  const std::uint32_t rank_;
  std::stop_source stop_;
  std::atomic<bool> closed_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::deque<std::string>> delivered_;
  std::deque<Steps> jobs_;
  std::size_t unsettled_ = 1;
};

Driver::Driver(const Library& library, Loop& loop, Listener& listener, std::uint32_t rank,
               std::uint32_t ranks)
    : shared_(std::make_shared<Shared>(library, loop, listener, rank, ranks)) {}

Status Driver::start() {
  return shared_->library_.spawn([shared = shared_] { shared->work(); });
}

void Driver::deliver(std::uint32_t from, std::string_view bytes) {
  shared_->change([&] { shared_->delivered_[from].emplace_back(bytes); });
}

void Driver::submit(Steps job) {
  shared_->change([&] {
    shared_->jobs_.push_back(std::move(job));
    ++shared_->unsettled_;
  });
}

void Driver::settle() {
  shared_->change([&] { --shared_->unsettled_; });
}

void Driver::stop() {
  shared_->change([&] { shared_->stop_.request_stop(); });
}

std::function<bool()> Driver::closed() const {
  return [shared = shared_] { return shared->closed_.load(); };
}

}  // namespace opchain::daemon::ucc
