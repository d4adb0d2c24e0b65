// What a language binding tells the library about the thread that is calling it.
#pragma once

#include <absl/functional/function_ref.h>

#include <condition_variable>
#include <mutex>

#include "core/loop.h"

namespace opchain {
class Device;
}

namespace opchain::detail {

// Of a transfer. All 0 for any other wait.
struct Progress {
  std::size_t done_bytes = 0;
  std::size_t total_bytes = 0;
};

// The library holds no lock of a session while it calls these.
class Supervisor {
 public:
  // Calls `wait`, which blocks for a twentieth of a second at most, and returns its result.
  virtual bool block(absl::FunctionRef<bool()> wait) = 0;
  // Between those, and now and then in a long upload. It may throw, which ends the library's call
  // and leaves the session usable.
  virtual void check(const Progress& progress) = 0;
  // For a trace that has met no device.
  virtual Device default_device() = 0;

 protected:
  ~Supervisor() = default;
};

struct Caller {
  static Caller& current();

  Supervisor* supervisor = nullptr;
  // Op.origin on the wire.
  std::uint32_t origin = 0;
};

// Every wait that may be long goes through here. It calls `attempt(timeout)` until that succeeds.
void wait_until(absl::FunctionRef<bool(Duration)> attempt, absl::FunctionRef<Progress()> progress);
void wait_until(absl::FunctionRef<bool(Duration)> attempt);
// The same as changed.wait(lock, done). If it throws, the lock has been released.
void wait_until(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
                absl::FunctionRef<bool()> done);

}  // namespace opchain::detail
