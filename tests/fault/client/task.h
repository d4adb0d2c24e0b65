// A piece of a client's work, as the driver hears of it.
#pragma once

#include <opchain/error.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <set>

#include "tests/fault/protocol.h"

namespace opchain::testing::fault {

// One write, so that threads' lines don't mix.
inline void tell(const Event& event) {
  const std::string line = to_line(event);
  if (::write(STDOUT_FILENO, line.data(), line.size()) != std::ssize(line)) std::abort();
}

class Task {
 public:
  Task(const std::string& name, WorkerSet workers, Clock::time_point since)
      : workers_(workers), since_(since) {
    say(Event::kBegin, name);
  }
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  ~Task() { say(Event::kEnd, "", right_); }

  void step(const std::string& text) const { say(Event::kStep, text); }
  void right() { ++right_; }
  void wrong(const std::string& text) const { say(Event::kWrong, text); }

  // The task itself brings this error about.
  void expect(ErrorCode code) { expected_.insert(code); }
  // Whether `action` ended without an error. The driver is the judge of any that isn't expected.
  bool attempt(const std::function<void()>& action) {
    try {
      action();
      return true;
    } catch (const Error& error) {
      if (expected_.contains(error.code())) return false;
      if (told_.insert(error.code()).second) {
        say(Event::kError, error.what(), static_cast<std::uint64_t>(error.code()));
      }
      return false;
    }
  }
  bool has_failed() const { return !told_.empty(); }

 private:
  void say(char kind, const std::string& text, std::uint64_t number = 0) const {
    tell({kind, id_, Clock::now(), since_, workers_, number, text});
  }

  static inline std::atomic<std::uint64_t> begun_ = 0;

  const std::uint64_t id_ = ++begun_;
  const WorkerSet workers_;
  const Clock::time_point since_;
  std::uint64_t right_ = 0;
  std::set<ErrorCode> expected_;
  std::set<ErrorCode> told_;
};

}  // namespace opchain::testing::fault
