// The other process of a floor.
#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "bench/measure.h"

namespace opchain::bench {

// Runs `work` in a fork, which ends with this object or with this process.
class Child {
 public:
  template <class Work>
  explicit Child(Work work) : pid_(::fork()) {
    require(pid_ >= 0, "no child");
    if (pid_ > 0) return;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    work();
    ::_exit(0);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }

 private:
  pid_t pid_;
};

}  // namespace opchain::bench
