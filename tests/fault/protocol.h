// What the fault test's driver and its clients say to each other.
//
// A client takes commands on descriptor 3, one byte each. It appends its events to a file, so that
// it never waits for the driver: one a line, as "KIND TASK TIME SINCE WORKERS NUMBER TEXT".
#pragma once

#include <algorithm>
#include <bitset>
#include <chrono>
#include <cstdint>
#include <sstream>
#include <string>

namespace opchain::testing::fault {

// It is the same in all processes of a machine.
using Clock = std::chrono::steady_clock;

inline constexpr std::size_t kWorkers = 4;
using WorkerSet = std::bitset<kWorkers>;

// Also the workers' peer_timeout.
inline constexpr std::chrono::seconds kLease{3};

// Each is answered by Event::kDone.
enum class Command : char {
  kWork = 'w',   // Join the workers, rejoin those that are lost, and run programs until kPause.
  kPause = 'p',  // Finish the programs under way.
  kLap = 'l',    // Join every worker, and take every kind of step.
  kClear = 'c',  // Sync, and withdraw all that may have been published.
  kLeave = 'x',  // Close the sessions, and keep the cluster.
};

struct Event {
  enum Kind : char {
    kBegin = 'b',
    kStep = 's',
    kError = 'e',  // `number` is its code.
    kWrong = 'w',
    kEnd = 'f',  // `number` is how many values were right.
    kJoined = 'j',
    kDone = 'd',
  };

  char kind = kStep;
  // A client's tasks are its programs, and the calls that keep it connected.
  std::uint64_t task = 0;
  Clock::time_point time = Clock::now();
  // Whose services the task needed, and when all of those were last seen to work.
  Clock::time_point since = {};
  WorkerSet workers = {};
  std::uint64_t number = 0;
  std::string text = {};
};

inline std::string to_line(Event event) {
  std::ranges::replace(event.text, '\n', ' ');
  std::ostringstream out;
  out << event.kind << ' ' << event.task << ' ' << event.time.time_since_epoch().count() << ' '
      << event.since.time_since_epoch().count() << ' ' << event.workers << ' ' << event.number
      << ' ' << event.text << '\n';
  return out.str();
}

inline Event from_line(const std::string& line) {
  Event event;
  Clock::rep time = 0;
  Clock::rep since = 0;
  std::istringstream in(line);
  in >> event.kind >> event.task >> time >> since >> event.workers >> event.number >> std::ws;
  std::getline(in, event.text);
  event.time = Clock::time_point(Clock::duration(time));
  event.since = Clock::time_point(Clock::duration(since));
  return event;
}

}  // namespace opchain::testing::fault
