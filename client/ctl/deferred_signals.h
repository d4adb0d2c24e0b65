// Lets a command clean up before Ctrl-C ends it.
#pragma once

#include <array>
#include <atomic>
#include <csignal>

namespace opchain::ctl {

// While one exists, a signal that would end the process only sets arrived(). The destructor raises
// it again, so that the shell sees the usual death.
class DeferredSignals {
 public:
  DeferredSignals() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) {
      previous_[i] = std::signal(kSignals[i], [](int signal) {
        signal_ = signal;
        arrived_ = true;
      });
      if (previous_[i] == SIG_IGN) std::signal(kSignals[i], SIG_IGN);  // As under nohup.
    }
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) std::signal(kSignals[i], previous_[i]);
    if (arrived_) std::raise(signal_);
  }

  const std::atomic<bool>& arrived() const { return arrived_; }
  // For a command that a signal ends in good order: the one that has arrived isn't raised again.
  void dismiss() { arrived_ = false; }

 private:
  static constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP};
  static inline std::atomic<int> signal_ = 0;
  static inline std::atomic<bool> arrived_ = false;

  std::array<void (*)(int), kSignals.size()> previous_{};
};

}  // namespace opchain::ctl
