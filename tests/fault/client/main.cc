// A client of the fault test. It uses the public API alone, as a program that must outlive its
// workers would.
//
// usage: fault_client NAME SEED PLANT EVENT_FILE, with OPCHAIN_WORKERS
#include <fcntl.h>
#include <fmt/core.h>

#include <condition_variable>
#include <thread>

#include "tests/fault/client/program.h"

namespace opchain::testing::fault {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kLanes = 3;  // Programs under way at once.
constexpr auto kProbePeriod = 250ms;
// Between programs, at most. It keeps a run well under one core.
constexpr std::size_t kRestMs = 160;

// False if it is cut short.
bool rest(const std::stop_token& stop, std::chrono::milliseconds time) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

class Client {
 public:
  Client(std::string name, std::uint64_t seed, std::string plant,
         std::vector<std::string> addresses)
      : name_(std::move(name)),
        dice_(seed),
        plant_(std::move(plant)),
        addresses_(std::move(addresses)) {}

  void obey(Command command) {
    switch (command) {
      case Command::kWork:
        return work();
      case Command::kPause:
        for (std::jthread& thread : threads_) thread.request_stop();
        return threads_.clear();
      case Command::kLap:
        return lap();
      case Command::kClear:
        return clear();
      case Command::kLeave:
        return leave();
    }
  }

 private:
  struct Session {
    std::optional<Device> device;
    // When the last call began that showed it to work, or the last attempt to open it.
    Clock::time_point confirmed;
  };

  void work() {
    for (std::size_t worker = 0; worker < kWorkers; ++worker) {
      threads_.emplace_back([this, worker](const std::stop_token& stop) {
        do attend(worker);
        while (rest(stop, kProbePeriod));
      });
    }
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      threads_.emplace_back(std::bind_front(&Client::run_lane, this, dice_.bits()));
    }
  }

  Session session(std::size_t worker) const {
    const std::lock_guard lock(mutex_);
    return sessions_[worker];
  }

  Device join(const std::string& address) {
    const std::lock_guard lock(joining_);
    const ConnectOptions options{.job_name = name_, .lease = kLease, .connect_timeout = kLease};
    const std::vector<Device> devices =
        cluster_ ? cluster_->add(address) : cluster_.emplace(connect({address}, options)).devices();
    if (devices.empty()) throw Error(ErrorCode::kWorkerLost, address + " was lost at once");
    return devices[0];
  }

  // Makes sure of the session, or opens one.
  void attend(std::size_t worker) {
    const Session before = session(worker);
    Session after{before.device, Clock::now()};
    Task task(before.device ? "probe" : "join", WorkerSet().set(worker),
              before.device ? before.confirmed : after.confirmed);
    const bool works = task.attempt([&] {
      if (before.device) {
        Scope().run([&] { return full({}, 1, *before.device).item<std::int64_t>(); });
      } else {
        after.device = join(addresses_[worker]);
        tell({Event::kJoined});
      }
    });
    if (!works && before.device && before.device->alive()) return;
    if (!works) after.device.reset();
    const std::lock_guard lock(mutex_);
    sessions_[worker] = after;
  }

  Crew hire(WorkerSet wanted, std::size_t first) const {
    Crew crew;
    for (std::size_t n = 0; n < kWorkers; ++n) {
      const std::size_t worker = (first + n) % kWorkers;
      const Session known = session(worker);
      if (!wanted[worker] || !known.device) continue;
      crew.devices.push_back(*known.device);
      crew.workers.set(worker);
      crew.since = std::min(crew.since, known.confirmed);
    }
    return crew;
  }

  void run_lane(std::uint64_t seed, const std::stop_token& stop) {
    Dice dice(seed);
    Crew crew;
    while (rest(stop, std::chrono::milliseconds(dice.below(kRestMs)))) {
      if (crew.devices.empty() || dice.one_in(3)) crew = hire(dice.bits(), dice.below(kWorkers));
      if (crew.devices.empty()) continue;
      const std::uint64_t program = dice.bits();
      Task task(fmt::format("program {}", program), crew.workers, crew.since);
      // A thread of its own gives it default chains of its own.
      std::jthread([&] { Program(task, crew, program, plant_).run(); }).join();
      if (task.has_failed()) crew = {};
    }
  }

  void lap() {
    for (std::size_t worker = 0; worker < kWorkers; ++worker) {
      // The first may only find that the session is lost.
      attend(worker);
      attend(worker);
    }
    Crew crew = hire(WorkerSet().set(), dice_.below(kWorkers));
    Task task("lap", crew.workers, crew.since);
    if (!crew.workers.all()) return task.wrong("it has not rejoined every worker");
    std::jthread([&] { Program(task, crew, dice_.bits(), "").run_every_step(); }).join();
  }

  void clear() {
    // It reports what no program waited for, since the last time.
    Task unseen("sync", WorkerSet().set(), std::exchange(cleared_, Clock::now()));
    unseen.expect(ErrorCode::kDeadlineExceeded);
    unseen.expect(ErrorCode::kSkipped);
    unseen.attempt([&] { cluster_->sync(); });

    Task task("unpublish", WorkerSet().set(), cleared_);
    task.expect(ErrorCode::kNotFound);
    for (const Device& device : cluster_->devices()) {
      for (const char* const name : kPublishedNames) {
        task.attempt([&] { Scope().run([&] { return device.unpublish(name); }).get(); });
      }
    }
  }

  void leave() {
    Task task("leave", WorkerSet().set(), Clock::now());
    sessions_ = {};
    for (const std::string& address : addresses_) task.attempt([&] { cluster_->remove(address); });
  }

  const std::string name_;
  Dice dice_;
  const std::string plant_;
  const std::vector<std::string> addresses_;
  Clock::time_point cleared_ = Clock::now();

  std::mutex joining_;
  // One for the life of the process, so that what it keeps of lost workers shows as a leak.
  std::optional<Cluster> cluster_;
  mutable std::mutex mutex_;
  std::array<Session, kWorkers> sessions_;
  std::vector<std::jthread> threads_;
};

}  // namespace
}  // namespace opchain::testing::fault

int main(int argc, char** argv) {
  using namespace opchain::testing::fault;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  ::dup2(::open(arguments.at(3).c_str(), O_WRONLY | O_APPEND), STDOUT_FILENO);
  std::vector<std::string> addresses;
  std::istringstream list(std::getenv("OPCHAIN_WORKERS"));
  while (addresses.size() < kWorkers) std::getline(list, addresses.emplace_back(), ',');
  Client client(arguments.at(0), std::stoull(arguments.at(1)), arguments.at(2), addresses);
  for (Command command{}; ::read(3, &command, 1) == 1; tell({Event::kDone})) client.obey(command);
}
