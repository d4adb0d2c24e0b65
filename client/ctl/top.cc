// opchainctl top
#include <fmt/chrono.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "client/ctl/commands.h"
#include "client/ctl/job.h"
#include "client/ctl/records.h"
#include "client/ctl/screen.h"
#include "client/ctl/watch.h"
#include "core/text.h"

namespace opchain::ctl {
namespace {

using Rate = std::optional<double>;
using Watches = std::list<Watch>;
using std::chrono::milliseconds;

// A frame waits so long for a worker, and then calls it silent.
constexpr milliseconds kPatience{1000};
// Rates need two samples, and someone is looking at an empty screen until the second.
constexpr milliseconds kFirstIntervalOnScreen{250};

Value rate_value(Rate rate) {
  if (!rate) return {};
  return {*rate, fmt::format("{:.{}f}", *rate, *rate > 0 && *rate < 10 ? 1 : 0)};
}

Value byte_rate_value(Rate rate) {
  return rate ? Value{*rate, format_bytes(std::llround(*rate))} : Value{};
}

Value percent_value(Rate ms_per_second) {
  if (!ms_per_second) return {};
  return {*ms_per_second / 10, fmt::format("{:.0f}%", *ms_per_second / 10)};
}

struct Memory {
  Value used() const {
    if (limit_bytes == 0) return {};
    return {used_bytes,
            fmt::format("{} ({}%)", format_bytes(used_bytes), used_bytes * 100 / limit_bytes)};
  }
  Value limit() const { return limit_bytes == 0 ? Value{} : bytes_value(limit_bytes); }

  std::uint64_t used_bytes = 0;
  std::uint64_t limit_bytes = 0;
};

Record describe_load(const Watch& watch, const v1::WorkerStatus& status, Shown gpu_shown) {
  using Worker = v1::WorkerStatus;
  Memory host;
  Memory gpus;
  for (int i = 0; i < status.devices_size(); ++i) {
    Memory& memory = i == 0 ? host : gpus;
    memory.used_bytes += status.devices(i).used_bytes();
    memory.limit_bytes += status.devices(i).info().memory_limit_bytes();
  }
  const auto newer_rate = [&](auto counter) {
    return predates_figures(status) ? std::nullopt : watch.rate(counter);
  };
  return {
      {"name", "", name_value(status.worker()), Shown::kInJson},
      {"sessions", "", count_value(status.sessions()), Shown::kInJson},
      {"ops_per_second", "Ops/s", rate_value(watch.rate(&Worker::ended_ops))},
      {"queued_ops", "Queued", count_value(status.queued_ops())},
      {"cpu_percent", "CPU", percent_value(newer_rate(&Worker::cpu_ms))},
      {"used_bytes", "Memory", host.used()},
      {"limit_bytes", "", host.limit(), Shown::kInJson},
      {"gpu_used_bytes", "GPU memory", gpus.used(), gpu_shown},
      {"gpu_limit_bytes", "", gpus.limit(), Shown::kInJson},
      {"received_bytes_per_second", "In/s", byte_rate_value(newer_rate(&Worker::received_bytes))},
      {"sent_bytes_per_second", "Out/s", byte_rate_value(newer_rate(&Worker::sent_bytes))},
  };
}

std::string state_of(const Watch& watch) {
  if (watch.sample() != nullptr) return ctl::state_of(watch.sample()->status);
  return watch.error().ok() ? "silent" : ctl::state_of(watch.error());
}

std::vector<Record> worker_rows(const Watches& watches) {
  const bool any_gpu = std::ranges::any_of(watches, [](const Watch& watch) {
    return watch.sample() != nullptr && watch.sample()->status.devices_size() > 1;
  });
  std::vector<Record> rows;
  for (const Watch& watch : watches) {
    const Watch::Sample* const sample = watch.sample();
    Record load = describe_load(watch, sample != nullptr ? sample->status : v1::WorkerStatus(),
                                any_gpu ? Shown::kEverywhere : Shown::kInJson);
    if (sample == nullptr) {
      for (Field& field : load) field.value = {};
    }
    rows.push_back(Record{{"address", "Address", text_value(watch.address())},
                          {"state", "State", text_value(state_of(watch))}} +
                   load);
  }
  return rows;
}

// Over those of its workers that can tell.
Rate op_rate(const Job& job, const Watches& watches) {
  Rate total;
  for (const auto& [address, info] : job.sessions) {
    const Watch& watch = *std::ranges::find(watches, address, &Watch::address);
    const Rate rate = watch.op_rate(info);
    if (rate && !predates_figures(watch.sample()->status)) total = total.value_or(0) + *rate;
  }
  return total;
}

// The busiest first.
std::vector<Record> job_rows(const Watches& watches) {
  std::vector<Answer<v1::ListSessionsResponse>> answers;
  for (const Watch& watch : watches) {
    if (watch.sample() != nullptr) answers.push_back({watch.address(), watch.sample()->sessions});
  }
  std::vector<Job> jobs = group_by_job(answers);
  std::ranges::stable_sort(jobs, std::greater(),
                           [&](const Job& job) { return op_rate(job, watches).value_or(0); });
  std::vector<Record> rows;
  for (const Job& job : jobs) {
    Record& row = rows.emplace_back(describe(job));
    row.insert(std::ranges::find(row, "queued_ops", &Field::key),
               {"ops_per_second", "Ops/s", rate_value(op_rate(job, watches))});
  }
  return rows;
}

void print_frame(const Watches& watches, Printer& printer) {
  printer.make_frame();
  for (const Watch& watch : watches) {
    if (!watch.error().ok()) printer.error(watch.error(), watch.address());
  }
  std::vector<Record> jobs = job_rows(watches);
  const auto now = std::chrono::system_clock::now();
  const std::int64_t unix_ms = now.time_since_epoch() / milliseconds(1);
  printer.summary(
      "unix_time_ms",
      {unix_ms, fmt::format("{:%T}  {}, {}", fmt::localtime(unix_ms / 1000),
                            counted(watches.size(), "worker"), counted(jobs.size(), "job"))});
  printer.table("workers", worker_rows(watches));
  printer.table("jobs", std::move(jobs));
}

void poll(Watches& watches, std::optional<milliseconds> patience) {
  for (Watch& watch : watches) watch.ask();
  for (Watch& watch : watches) watch.collect(patience);
  Incarnations seen;
  watches.remove_if([&](const Watch& watch) {
    return watch.sample() != nullptr && seen.is_repeat(watch.sample()->status.incarnation());
  });
}

}  // namespace

void show_top(const GlobalOptions& global, const TopOptions& top, Printer& printer) {
  const Workers workers(global);
  Watches watches(workers.all().begin(), workers.all().end());
  std::optional<Screen> screen;
  if (!global.json && top.count != 1 && Screen::available()) screen.emplace();

  auto due = std::chrono::steady_clock::now() +
             (screen ? std::min(top.interval, kFirstIntervalOnScreen) : top.interval);
  poll(watches, kPatience);
  for (std::uint64_t number = 1; number != top.count; ++number) {
    std::this_thread::sleep_until(due);
    due = std::chrono::steady_clock::now() + top.interval;
    poll(watches, kPatience);
    Printer frame(global.json);
    print_frame(watches, frame);
    if (screen) {
      screen->show(frame.text());
    } else {
      frame.finish();
      if (std::ferror(stdout) != 0) throw Error(ErrorCode::kIo, "nothing takes the frames");
    }
  }
  // The last frame stays on the terminal and decides the exit code, so it hears everyone out.
  std::this_thread::sleep_until(due);
  poll(watches, std::nullopt);
  print_frame(watches, printer);
}

}  // namespace opchain::ctl
