// How hard to poll UCC, which has nothing to sleep on and doesn't say whether it got anywhere.
#pragma once

#include <algorithm>
#include <thread>

#include "core/loop.h"

namespace opchain::daemon::ucc {

class Pace {
 public:
  // `expected` is how long the wait may well take if no rank is late.
  Pace(Duration expected, Duration longest_nap)
      : due_(std::chrono::steady_clock::now() + expected), longest_nap_(longest_nap) {}

  // How long to sleep before the next poll; zero means only to yield. Naps grow with the delay so
  // far, and so add little to it.
  Duration nap() const {
    const Duration late = std::chrono::steady_clock::now() - due_;
    return std::clamp(late / 16, Duration::zero(), longest_nap_);
  }

  void pause() const {
    if (const Duration length = nap(); length > Duration::zero()) {
      std::this_thread::sleep_for(length);
    } else {
      std::this_thread::yield();
    }
  }

 private:
  Time due_;
  Duration longest_nap_;
};

}  // namespace opchain::daemon::ucc
