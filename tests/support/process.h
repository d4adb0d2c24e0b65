// Child processes that can't outlive their test, and waiting with a deadline.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/scratch.h"

namespace opchain::testing {

// For what should take no time at all. It is long because a test machine may be very busy.
inline constexpr std::chrono::seconds kPatience{60};

// Whether `condition` came to hold in time.
bool eventually(const std::function<bool()>& condition,
                std::chrono::milliseconds timeout = kPatience);

// How long `action` took.
std::chrono::duration<double> timed(const std::function<void()>& action);

class Process {
 public:
  // The child sees none of the OPCHAIN_* variables, and then `environment` as "NAME=value". Its
  // descriptor 3 is `extra_fd`, if that is given.
  explicit Process(std::vector<std::string> command, std::vector<std::string> environment = {},
                   int extra_fd = -1);
  ~Process();

  pid_t pid() const { return pid_; }
  void signal(int number) const;
  // The exit status, or 128 plus the signal; nothing if it is still running after `timeout`.
  std::optional<int> wait(std::chrono::milliseconds timeout = kPatience);

  // So far.
  std::string out() const { return output_.read("out"); }
  std::string err() const { return output_.read("err"); }

 private:
  Scratch output_;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

struct Finished {
  int status;
  std::string out;
  std::string err;
};

// Throws if the command doesn't end in time.
Finished run(std::vector<std::string> command, std::vector<std::string> environment = {},
             std::chrono::milliseconds timeout = kPatience);

// A field of /proc/PID/status that counts KiB, such as "VmRSS", in bytes.
std::size_t memory_of(pid_t pid, const std::string& field);
std::chrono::duration<double> processor_time(pid_t pid);

}  // namespace opchain::testing
