// Storms of faults while clients run random programs, with a calm and a census after each.
// docs/faults.md says what is checked.
#include <fmt/core.h>

#include <catch2/catch.hpp>

#include "tests/fault/footprint.h"
#include "tests/fault/storm.h"

namespace opchain::testing::fault {
namespace {

using namespace std::chrono_literals;

// For all that was lost to time out, and idle connections to close. It is less than the workers'
// placeholder_timeout, which nothing here should need.
constexpr auto kSettling = 10 * kLease;

class Driver {
 public:
  explicit Driver(const Options& options) : testbed_(options), dice_(options.seed) {
    fmt::print("seed {}, {} TLS\n", options.seed, options.tls ? "with" : "without");
  }

  // The test fails at the first finding.
  void attempt(const std::function<void()>& scenario) {
    std::string finding;
    try {
      take_baselines();
      scenario();
    } catch (const Finding& found) {
      finding = fmt::format("\nThe latest events:\n{}\n{}\nFOUND {}\n", judge_.history(),
                            testbed_.diagnosis(), found.what());
    }
    fmt::print("{}{}", judge_.tally(), finding);
    if (!finding.empty()) FAIL("see above");
  }

  // A storm, and then a calm in which no error has an excuse.
  void weather(int families, std::size_t faults) {
    judge_.note("a storm begins");
    const std::uint64_t values_before = judge_.values();
    command(Command::kWork);
    storm_.emplace(testbed_, judge_, dice_.bits(), families);
    while (faults > 0 || !storm_->is_over()) {
      const Clock::time_point next = Clock::now() + kTick;
      faults -= storm_->tick(faults > 0);
      listen();
      std::this_thread::sleep_until(next);
    }
    std::this_thread::sleep_until(judge_.calm_from());
    command(Command::kPause);
    command(Command::kLap);
    command(Command::kClear);
    if (judge_.values() == values_before) throw Finding("no value came back");
  }

  // Throws unless all comes back to its baseline.
  void take_census() {
    judge_.note("the clients are idle");
    await_none([&](std::size_t worker) { return holdings(worker, kClients); });
    command(Command::kLeave);
    judge_.note("the clients have left");
    await_none([&](std::size_t n) {
      const std::string held = n < kWorkers ? holdings(n, 0) : "";
      return held + excess(footprint_of(process(n).pid()), baselines_[n]);
    });
  }

 private:
  // The workers, and then the clients.
  static constexpr std::size_t kProcesses = kWorkers + kClients;
  static std::string name(std::size_t n) {
    return n < kWorkers ? fmt::format("w{}", n + 1) : fmt::format("c{}", n - kWorkers + 1);
  }
  Process& process(std::size_t n) {
    return n < kWorkers ? testbed_.worker(n).process() : testbed_.client(n - kWorkers)->process();
  }

  void take_baselines() {
    command(Command::kPause);
    for (std::size_t n = 0; n < kProcesses; ++n) baselines_[n] = footprint_of(process(n).pid());
    for (const Command next : {Command::kLap, Command::kClear, Command::kLeave}) command(next);
    for (std::size_t n = 0; n < kProcesses; ++n) {
      // w4 starts its resolver's thread only after a failure. w1 has used all that a worker has.
      baselines_[n] = baseline(baselines_[n], footprint_of(process(n < kWorkers ? 0 : n).pid()));
    }
  }

  std::string holdings(std::size_t worker, std::size_t sessions) {
    if (worker >= kWorkers) return "";
    const Usage now = testbed_.worker(worker).usage();
    return excess({{"sessions", now.sessions},
                   {"objects", now.objects},
                   {"published names", now.published},
                   {"chains", now.chains},
                   {"queued ops", now.queued_ops},
                   {"bytes", now.used_bytes}},
                  {{"sessions", sessions}});
  }

  // `leak` says what the process with that number has too much of.
  void await_none(const std::function<std::string(std::size_t)>& leak) {
    const Clock::time_point deadline = Clock::now() + kSettling;
    for (std::size_t n = 0; n < kProcesses; ++n) {
      for (listen(); !leak(n).empty(); listen()) {
        if (Clock::now() >= deadline) {
          throw Finding(fmt::format("a leak: {} has{}", name(n), leak(n)));
        }
        std::this_thread::sleep_for(kTick);
      }
    }
  }

  // It waits until every client has done that, and any earlier command.
  void command(Command command) {
    for (std::size_t n = 0; n < kClients; ++n) testbed_.client(n)->send(command);
    const auto is_done = [&] {
      std::this_thread::sleep_for(10ms);
      listen();
      for (std::size_t n = 0; n < kClients; ++n) {
        if (testbed_.client(n)->is_busy()) return false;
      }
      return true;
    };
    if (!eventually(is_done)) throw Finding("a hang: a client doesn't answer");
  }

  void listen() {
    for (std::size_t n = 0; n < kProcesses; ++n) {
      const bool is_down =
          n < kWorkers ? storm_ && storm_->is_down(n) : testbed_.client(n - kWorkers) == nullptr;
      if (!is_down && process(n).wait({})) throw crash(name(n), process(n));
    }
    for (std::size_t n = 0; n < kClients; ++n) {
      if (testbed_.client(n) == nullptr) continue;
      for (const Event& event : testbed_.client(n)->events()) judge_.hear(n, event);
    }
    judge_.check_deadlines();
  }

  Testbed testbed_;
  Judge judge_;
  Dice dice_;
  std::optional<Storm> storm_;
  std::array<Footprint, kProcesses> baselines_;
};

std::string setting(const char* variable, const char* otherwise) {
  const char* const value = std::getenv(variable);
  return value != nullptr ? value : otherwise;
}

}  // namespace

TEST_CASE("under faults every future resolves, every value is right, and nothing leaks") {
  if (!in_own_network()) return;
  Driver driver({.seed = 1});
  driver.attempt([&] {
    driver.weather(kGentle, 10);
    driver.weather(kLinks | kMemory | kLosses, 20);
    driver.take_census();
  });
}

// For scripts/faults.
TEST_CASE("long", "[.]") {
  if (!in_own_network()) return;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::size_t faults = std::stoul(setting("FAULT_COUNT", "1000"));
  const std::uint64_t seed = std::stoull(setting("FAULT_SEED", "1"));
  Driver driver({seed, setting("FAULT_TLS", "1") == "1", setting("FAULT_PLANT", "")});
  constexpr std::array<int, 6> kStorms = {kGentle, kLosses, kLinks,
                                          kMemory, kLosses, kLinks | kMemory | kLosses};
  constexpr std::size_t kFaultsPerStorm = 84;
  driver.attempt([&] {
    for (std::size_t done = 0, storm = seed; done < faults; ++storm) {
      const std::size_t count = std::min(kFaultsPerStorm, faults - done);
      driver.weather(kStorms[storm % kStorms.size()], count);
      driver.take_census();
      fmt::print("clean after {} faults\n", done += count);
    }
  });
}

}  // namespace opchain::testing::fault
