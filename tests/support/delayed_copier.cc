#include "tests/support/delayed_copier.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <new>
#include <random>
#include <thread>

namespace opchain::testing {
namespace {

using namespace daemon;

constexpr std::chrono::microseconds kMaxCopyDelay{200};

class DelayedCopier final : public Copier {
 public:
  std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) override {
    auto* memory = new (std::nothrow) std::byte[bytes];
    if (memory == nullptr) return nullptr;
    return {memory, std::default_delete<std::byte[]>()};
  }

  void to_host(const TensorView& source, std::int64_t first, std::int64_t count, std::byte* pinned,
               Event& done) override {
    enqueue([&source, first, count, pinned] { copy_elements(source, first, count, pinned); }, done);
  }
  void to_device(std::span<const std::byte> pinned, std::byte* destination, Event& done) override {
    enqueue([pinned, destination] { std::ranges::copy(pinned, destination); }, done);
  }

 private:
  struct Copy {
    std::function<void()> run;
    Event& done;
  };

  void enqueue(std::function<void()> run, Event& done) {
    const std::lock_guard lock(mutex_);
    copies_.push_back({std::move(run), done});
    enqueued_.notify_one();
  }

  void work(const std::stop_token& stop) {
    std::minstd_rand random;
    std::unique_lock lock(mutex_);
    while (enqueued_.wait(lock, stop, [this] { return !copies_.empty(); })) {
      const Copy copy = std::move(copies_.front());
      copies_.pop_front();
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::microseconds(random() % kMaxCopyDelay.count()));
      copy.run();
      copy.done.signal({});
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any enqueued_;
  std::deque<Copy> copies_;
  std::jthread thread_{[this](const std::stop_token& stop) { work(stop); }};
};

}  // namespace

std::unique_ptr<Copier> make_delayed_copier() { return std::make_unique<DelayedCopier>(); }

}  // namespace opchain::testing
