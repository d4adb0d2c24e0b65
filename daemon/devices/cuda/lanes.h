// A GPU's streams, events and memory pool, and the thread that watches its work finish.
#pragma once

#include <condition_variable>
#include <list>
#include <thread>

#include "daemon/devices/cuda/lane.h"

namespace opchain::daemon::cuda {

// The thread polls events. A host function on the stream would spare that, but it is never called
// once the context has failed, and it holds the stream up.
class Lanes {
 public:
  struct Wait {
    Points points;
    // Called on the thread, without the lock.
    std::function<void(Status)> done;
    // If it is set, `done` is soon called with a failure, although the work goes on.
    const std::atomic<bool>* abandoned = nullptr;
    // Whether it is worth spinning for.
    bool pressing = true;
  };

  // `when_idle` is called on the thread, without the lock, some seconds after the last work.
  Lanes(Context& context, std::function<void()> when_idle);
  // Gives the work that is left a moment to finish.
  ~Lanes();

  // The context is open. `peers` are to reach its memory directly, where they can.
  Status open(std::span<const Properties> peers);

  // All below needs this, which also enters the context. It is never held for long.
  std::unique_lock<std::mutex> lock();

  Result<Lane*> take(bool urgent);
  // It is used again once it is idle.
  void give_back(Lane& lane);
  std::size_t busy_lanes() const { return busy_.size(); }
  // Those on one lane end in order, unless they are abandoned.
  void await(Wait wait);

  // In the order of that lane's work. Null if the GPU has no room, or is lost.
  std::byte* allocate(std::size_t bytes, Lane& lane);
  void free(std::byte* data, Lane& lane);
  // It runs no kernels, so what is allocated on it is soon there.
  Lane& allocating() { return *allocating_; }

  // For its lanes.
  Context& context() const { return context_; }
  const Driver& driver() const { return context_.enter(); }
  Replayer& replayer() { return replayer_; }
  const Replayer& replayer() const { return replayer_; }
  Result<CUevent> take_event();
  void give_back(CUevent event) { events_.push_back(event); }
  void note_busy(Lane& lane);

 private:
  using Clock = std::chrono::steady_clock;

  void watch();
  void poll(bool marks_tails);
  void end_waits(std::unique_lock<std::mutex>& lock);
  void rest(std::unique_lock<std::mutex>& lock);
  bool quiet() const { return busy_.empty() && waits_.empty(); }

  Context& context_;
  const std::function<void()> when_idle_;
  std::mutex mutex_;
  std::condition_variable changed_;

  CUmemoryPool pool_ = nullptr;
  Replayer replayer_{context_};
  std::vector<CUevent> events_;
  std::list<Lane> all_;
  Lane* allocating_ = nullptr;
  std::vector<Lane*> busy_;
  // Given back. The spare ones are idle too, and the last of them have their streams.
  std::vector<Lane*> leaving_;
  std::vector<Lane*> spare_;

  std::list<Wait> waits_;
  Clock::time_point spin_until_;
  // Whether there has been work since the thread last tidied up.
  bool untidy_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace opchain::daemon::cuda
