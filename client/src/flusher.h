// Sends the batches that are neither full nor waited for, after a short pause.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace opchain::detail {

class Link;

// It has a thread because gRPC's timers count in milliseconds. That thread ticks while some link is
// in use, and otherwise sleeps.
class Flusher {
 public:
  Flusher();
  ~Flusher();

  // Calls link->tick() until that says to stop.
  void watch(std::shared_ptr<Link> link);

 private:
  void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<Link>> arrivals_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace opchain::detail
