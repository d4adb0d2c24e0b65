#include "tests/fault/judge.h"

#include <fmt/core.h>

namespace opchain::testing::fault {
namespace {

// Longer than a storm, of which a task may wait out one fault after another.
constexpr std::chrono::seconds kDeadline{40};
constexpr std::size_t kHistoryLines = 150;

double seconds(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

std::string table(const std::string& title, const std::map<std::string, std::uint64_t>& counts) {
  std::string rows;
  std::uint64_t total = 0;
  for (const auto& [name, count] : counts) {
    rows += fmt::format("{:>8}    {}\n", count, name);
    total += count;
  }
  return fmt::format("{:>8}  {}\n{}", total, title, rows);
}

}  // namespace

double Judge::seconds_at(Clock::time_point time) const { return seconds(time - start_); }

void Judge::note(const std::string& text, Clock::time_point time) {
  history_.emplace(time, text);
  if (history_.size() > kHistoryLines) history_.erase(history_.begin());
}

Clock::time_point Judge::calm_from() const {
  return excuses_.empty() ? start_ : std::ranges::max(excuses_, {}, &Excuse::end).end;
}

void Judge::hear(std::size_t client, const Event& event) {
  const Key key(client, event.task);
  switch (event.kind) {
    case Event::kBegin:
      tasks_[key].begin = event;
      programs_ += event.text.starts_with("program");
      return;
    case Event::kStep:
      tasks_.at(key).steps += "; " + event.text;
      return;
    case Event::kError: {
      const std::string code(to_string(static_cast<ErrorCode>(event.number)));
      const std::string what = fmt::format("{}: {}", code, event.text);
      if (!is_excused(client, event)) {
        throw Finding(fmt::format("an error that no fault explains, at {:.3f}: {}\nin {}",
                                  seconds_at(event.time), what, describe(key)));
      }
      ++errors_[code];
      return note(fmt::format("  c{} got {:.200}", client + 1, what), event.time);
    }
    case Event::kWrong:
      throw Finding(fmt::format("wrong: {}\nin {}", event.text, describe(key)));
    case Event::kEnd:
      values_ += event.number;
      slowest_ = std::max(slowest_, event.time - tasks_.extract(key).mapped().begin.time);
      return;
    case Event::kJoined:
      ++joins_;
      return;
    default:
      return;
  }
}

bool Judge::is_excused(std::size_t client, const Event& error) const {
  return std::ranges::any_of(excuses_, [&](const Excuse& excuse) {
    return excuse.start <= error.time && excuse.end >= error.since &&
           excuse.codes.contains(static_cast<ErrorCode>(error.number)) &&
           excuse.reaches(client, error.workers);
  });
}

void Judge::check_deadlines() const {
  for (const auto& [key, task] : tasks_) {
    if (Clock::now() - task.begin.time < kDeadline) continue;
    throw Finding(
        fmt::format("a hang: no end within {} s\nof {}", kDeadline.count(), describe(key)));
  }
}

void Judge::forget(std::size_t client) {
  std::erase_if(tasks_, [&](const auto& entry) { return entry.first.first == client; });
}

std::string Judge::describe(const Key& key) const {
  const auto& [begin, steps] = tasks_.at(key);
  std::string workers;
  for (std::size_t n = 0; n < kWorkers; ++n) {
    if (begin.workers[n]) workers += fmt::format(" w{}", n + 1);
  }
  return fmt::format("c{}'s {}, begun at {:.3f} on{}, which worked at {:.3f}{}", key.first + 1,
                     begin.text, seconds_at(begin.time), workers, seconds_at(begin.since), steps);
}

std::string Judge::history() const {
  std::string text;
  for (const auto& [time, line] : history_)
    text += fmt::format("{:9.3f} {}\n", seconds_at(time), line);
  for (const auto& [key, task] : tasks_) text += "under way: " + describe(key) + '\n';
  return text;
}

std::string Judge::tally() const {
  return table("faults", faults_) + table("errors, each explained by a fault", errors_) +
         fmt::format(
             "{:>8}  programs\n{:>8}  tensors that came back, all right\n"
             "{:>8}  sessions opened\n{:>8.1f}  s for the slowest program\n{:>8.0f}  s in all\n",
             programs_, values_, joins_, seconds(slowest_), seconds_at(Clock::now()));
}

}  // namespace opchain::testing::fault
