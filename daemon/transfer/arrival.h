// The end of a device's work, for a coroutine.
#pragma once

#include "daemon/devices/device.h"
#include "proto/task.h"

namespace opchain::daemon {

// Once it has been given to some work, it must be awaited. Both happen on the loop's thread.
class Arrival final : public Event {
 public:
  explicit Arrival(Loop& loop) : loop_(loop) {}

  void signal(Status status) override {
    loop_.post([this, status = std::move(status)] {
      status_ = status;
      ended_.open();
    });
  }
  // For work that ends with a call instead.
  std::function<void(Status)> callback() {
    return [this](Status status) { signal(std::move(status)); };
  }

  wire::Async<Status> wait() {
    co_await ended_;
    co_return status_;
  }

 private:
  Loop& loop_;
  wire::Latch ended_;
  Status status_;
};

}  // namespace opchain::daemon
