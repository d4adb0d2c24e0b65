// Emptying a worker for an operator: no new sessions, and a deadline for those that it has.
#pragma once

#include <optional>

#include "core/loop.h"
#include "core/status.h"

namespace opchain::v1 {
class DrainState;
}

namespace opchain::daemon {

struct Frontend;

class Drain {
 public:
  explicit Drain(Frontend& frontend) : frontend_(frontend) {}

  // Each tells the clients and those who watch the worker's health. `time_left` replaces any
  // earlier deadline.
  void begin(std::optional<std::chrono::milliseconds> time_left);
  void undo();

  bool active() const { return active_; }
  void describe(v1::DrainState& state) const;

 private:
  void announce();

  Frontend& frontend_;
  bool active_ = false;
  std::optional<Time> deadline_;
  Timer timer_;
};

}  // namespace opchain::daemon
