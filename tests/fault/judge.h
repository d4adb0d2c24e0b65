// What the driver has done and heard, and whether the one explains the other.
#pragma once

#include <opchain/error.h>

#include <functional>
#include <list>
#include <map>
#include <set>

#include "tests/fault/protocol.h"

namespace opchain::testing::fault {

// It ends the run.
struct Finding : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A fault's leave for some tasks to fail.
struct Excuse {
  std::set<ErrorCode> codes;
  // Whether a task of that client, on those workers, is within the fault's reach.
  std::function<bool(std::size_t client, WorkerSet workers)> reaches;
  Clock::time_point start = Clock::now();
  Clock::time_point end = Clock::time_point::max();
};

class Judge {
 public:
  // For the history.
  void note(const std::string& text, Clock::time_point time = Clock::now());
  void count(const std::string& fault) { ++faults_[fault]; }
  // The caller sets its end.
  Excuse& admit(Excuse excuse) { return excuses_.emplace_back(std::move(excuse)); }
  // When the last of them ends.
  Clock::time_point calm_from() const;

  // These two throw a Finding.
  void hear(std::size_t client, const Event& event);
  void check_deadlines() const;
  // It has been killed.
  void forget(std::size_t client);

  std::uint64_t values() const { return values_; }
  std::string history() const;
  std::string tally() const;

 private:
  // One that is under way: its kBegin, and its steps so far.
  struct Task {
    Event begin;
    std::string steps;
  };
  using Key = std::pair<std::size_t, std::uint64_t>;

  bool is_excused(std::size_t client, const Event& error) const;
  std::string describe(const Key& key) const;
  double seconds_at(Clock::time_point time) const;

  const Clock::time_point start_ = Clock::now();
  std::list<Excuse> excuses_;
  std::map<Key, Task> tasks_;
  std::multimap<Clock::time_point, std::string> history_;

  std::map<std::string, std::uint64_t> faults_;
  std::map<std::string, std::uint64_t> errors_;
  std::uint64_t programs_ = 0;
  std::uint64_t values_ = 0;
  std::uint64_t joins_ = 0;
  Clock::duration slowest_ = {};
};

}  // namespace opchain::testing::fault
