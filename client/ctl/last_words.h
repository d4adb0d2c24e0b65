// Lets a command say something when Ctrl-C ends it, whatever it is waiting for.
#pragma once

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <string>

namespace opchain::ctl {

// Safe in a signal handler. A failure is dropped, as there is nobody left to tell.
inline void write_directly(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(descriptor, text.data(), text.size());
    if (written <= 0) return;
    text.remove_prefix(written);
  }
}

// While one exists, a signal that ends the process writes `text` first. One at a time.
class LastWords {
 public:
  LastWords(int descriptor, std::string text) : descriptor_(descriptor), text_(std::move(text)) {
    current_ = this;
    for (std::size_t i = 0; i < kSignals.size(); ++i) {
      previous_[i] = std::signal(kSignals[i], say_and_die);
      if (previous_[i] == SIG_IGN) std::signal(kSignals[i], SIG_IGN);  // As under nohup.
    }
  }
  LastWords(const LastWords&) = delete;
  LastWords& operator=(const LastWords&) = delete;
  ~LastWords() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) std::signal(kSignals[i], previous_[i]);
    // A handler on another thread has taken the text, and is about to end the process.
    while (current_.exchange(nullptr) == nullptr) ::pause();
  }

 private:
  static constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
  static inline std::atomic<const LastWords*> current_ = nullptr;

  static void say_and_die(int signal) {
    if (const LastWords* const words = current_.exchange(nullptr)) {
      write_directly(words->descriptor_, words->text_);
    }
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }

  int descriptor_;
  std::string text_;
  std::array<void (*)(int), kSignals.size()> previous_{};
};

}  // namespace opchain::ctl
