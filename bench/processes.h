// What a process has used.
#pragma once

#include <unistd.h>

#include <ctime>
#include <fstream>

#include "bench/measure.h"

namespace opchain::bench {

// The one worker that this thread has launched.
inline pid_t worker_pid() {
  pid_t pid = 0;
  std::ifstream("/proc/thread-self/children") >> pid;
  return pid;
}

inline double cpu_seconds(pid_t pid) {
  clockid_t clock = 0;
  timespec time{};
  require(::clock_getcpuclockid(pid, &clock) == 0 && ::clock_gettime(clock, &time) == 0,
          "no CPU clock");
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) / 1e9);
}

inline double resident_mebibytes(pid_t pid) {
  std::ifstream status("/proc/" + std::to_string(pid) + "/status");
  std::string word;
  while (status >> word && word != "VmRSS:") {
  }
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes / 1024;
}

}  // namespace opchain::bench
