#include "tests/support/delayed_device.h"

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "tests/support/delayed_copier.h"

namespace opchain::testing {
namespace {

using namespace daemon;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::microseconds kMaxDelay{200};

// Runs tasks on its own thread, each after a random delay. All have run when it is destroyed.
class Delayer {
 public:
  explicit Delayer(std::uint64_t seed)
      : random_(seed), thread_([this](const std::stop_token& stop) { work(stop); }) {}

  void post(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    const std::chrono::microseconds delay(random_() % kMaxDelay.count());
    tasks_.emplace(Clock::now() + delay, std::move(task));
    posted_.notify_one();
  }

 private:
  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (posted_.wait(lock, stop, [this] { return !tasks_.empty(); })) {
      if (const Clock::time_point due = tasks_.begin()->first; due > Clock::now()) {
        posted_.wait_until(lock, due);
        continue;
      }
      auto task = tasks_.extract(tasks_.begin());
      lock.unlock();
      task.mapped()();
      task = {};
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::multimap<Clock::time_point, std::function<void()>> tasks_;
  std::mt19937_64 random_;
  std::jthread thread_;
};

class DelayedStream final : public Stream {
 public:
  DelayedStream(std::unique_ptr<Stream> inner, Delayer& delayer)
      : inner_(std::move(inner)), delayer_(delayer) {}

  std::optional<Status> enqueue(const Call& call, Event& done) override {
    return delay(call, done);
  }
  std::optional<Status> enqueue(const Fused& run, Event& done) override { return delay(run, done); }
  std::optional<Status> enqueue(const Task& task, Event& done) override {
    return delay(task, done);
  }

 private:
  std::optional<Status> delay(const auto& call, Event& done) {
    // The task shares the stream, as the op may end, and its owner let go, before enqueue()
    // returns.
    delayer_.post([inner = inner_, call, &done] {
      if (std::optional<Status> ended = inner->enqueue(call, done)) done.signal(std::move(*ended));
    });
    return std::nullopt;
  }

  std::shared_ptr<Stream> inner_;
  Delayer& delayer_;
};

class DelayedDevice final : public Device {
 public:
  DelayedDevice(std::unique_ptr<Device> inner, std::uint64_t seed)
      : inner_(std::move(inner)), delayer_(seed) {}

  std::string name() const override { return inner_->name(); }
  std::string description() const override { return inner_->description() + ", delayed"; }

  KernelCounts kernel_counts() const override { return inner_->kernel_counts(); }

  std::unique_ptr<Heap> make_heap(Sharing sharing) override { return inner_->make_heap(sharing); }
  std::unique_ptr<Stream> make_stream() override {
    return std::make_unique<DelayedStream>(inner_->make_stream(), delayer_);
  }
  std::unique_ptr<daemon::Copier> make_copier() override { return make_delayed_copier(); }

 private:
  std::unique_ptr<Device> inner_;
  Delayer delayer_;
};

}  // namespace

std::unique_ptr<Device> make_delayed_device(std::unique_ptr<Device> inner, std::uint64_t seed) {
  return std::make_unique<DelayedDevice>(std::move(inner), seed);
}

}  // namespace opchain::testing
