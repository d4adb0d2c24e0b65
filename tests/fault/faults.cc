// Each kind of fault, and the errors that it excuses.
#include <fmt/core.h>

#include <csignal>

#include "core/limits.h"
#include "tests/fault/hog.h"
#include "tests/fault/storm.h"

namespace opchain::testing::fault {
namespace {

using enum ErrorCode;

// A side effect is skipped after any failure. Joining a silent worker or group runs out of time.
const std::set<ErrorCode> kOfCut = {kWorkerLost, kSkipped};
const std::set<ErrorCode> kOfSilence = {kWorkerLost, kSkipped, kSessionClosed, kDeadlineExceeded};

// For TCP to recover from a hiccup, so that several don't add up to a partition.
constexpr std::size_t kRecoveryTicks = 8;

// The next retransmission may come as long after a silence as that has lasted.
void end_silence(Excuse& excuse) { excuse.end = Clock::now() + (Clock::now() - excuse.start); }

auto links_of(std::size_t worker) {
  return [worker](std::size_t, WorkerSet used) { return used[worker] && used.count() > 1; };
}

}  // namespace

const std::vector<Storm::Kind> Storm::kKinds = {
    {"cut a client's connections", kGentle, Kind::kAnyClient, &Storm::cut},
    {"cut a client's connections, silently", kGentle, Kind::kAnyClient, &Storm::cut_silently},
    {"pause a client", kGentle, Kind::kAnyClient, &Storm::pause},
    {"pause a worker", kGentle, Kind::kAnyWorker, &Storm::pause},
    {"partition briefly", kGentle, Kind::kNetwork, &Storm::hiccup},
    {"kill a client", kGentle, Kind::kMortalClient, &Storm::kill},
    {"kill a client, silently", kGentle, Kind::kMortalClient, &Storm::kill_silently},
    {"cut a worker's connections", kLinks, Kind::kAnyWorker, &Storm::cut},
    {"cut a worker's connections, silently", kLinks, Kind::kAnyWorker, &Storm::cut_silently},
    {"swallow a client's packets", kLinks, Kind::kAnyClient, &Storm::swallow},
    {"exhaust a worker's memory", kMemory, Kind::kAnyWorker, &Storm::exhaust},
    {"stop a client", kLosses, Kind::kAnyClient, &Storm::stop},
    {"stop a worker", kLosses, Kind::kAnyWorker, &Storm::stop},
    {"kill a worker", kLosses, Kind::kMortalWorker, &Storm::kill},
    {"kill a worker, silently", kLosses, Kind::kMortalWorker, &Storm::kill_silently},
    {"terminate a worker", kLosses, Kind::kMortalWorker, &Storm::terminate},
    {"partition", kLosses, Kind::kNetwork, &Storm::partition},
};

Excuse& Storm::excuse_loss(Target target) {
  return judge_.admit({kOfSilence, [target](std::size_t client, WorkerSet used) {
                         return target.is_worker ? used[target.index] : client == target.index;
                       }});
}

// A session resumes. A worker's transfers and groups fail.
void Storm::cut_some(Target target, bool silently) {
  const std::vector<Socket> sockets = some_dialled(target);
  Excuse excuse{kOfCut, links_of(target.index)};
  testbed_.cut(sockets, silently);
  excuse.end = Clock::now();
  if (target.is_worker) judge_.admit(std::move(excuse));
}

// Its open connections stop working, and new ones work. It has a quarter of the lease to make them.
void Storm::swallow(Target target) {
  const std::vector<Socket> sockets = some_dialled(target);
  Excuse& excuse = excuse_loss(target);
  testbed_.mute(sockets, true);
  const std::size_t ticks = long_ticks();
  occupy(target.name(), ticks);
  after(ticks, target.name() + "'s packets pass again", [this, sockets, &excuse] {
    testbed_.mute(sockets, false);
    end_silence(excuse);
  });
}

// Far shorter than any timeout, unless the driver itself is held up.
void Storm::briefly(const std::function<void(bool)>& set) {
  Excuse excuse{kOfSilence, [](std::size_t, WorkerSet) { return true; }};
  set(true);
  std::this_thread::sleep_for(std::chrono::milliseconds(dice_.between(10, kTick.count())));
  set(false);
  if (Clock::now() - excuse.start < 3 * kTick) return;
  judge_.note("that took too long to count as brief");
  end_silence(judge_.admit(std::move(excuse)));
}

void Storm::pause(Target target) {
  briefly([&](bool stopped) { process(target).signal(stopped ? SIGSTOP : SIGCONT); });
  occupy(target.name(), 2);
}

void Storm::stop(Target target) {
  Excuse& excuse = excuse_loss(target);
  process(target).signal(SIGSTOP);
  const std::size_t ticks = long_ticks();
  occupy(target.name(), ticks + kRecoveryTicks);
  after(ticks, target.name() + " goes on", [this, target, &excuse] {
    process(target).signal(SIGCONT);
    excuse.end = Clock::now();
  });
}

// `end` ends the process. A new one comes at once, or else after about the lease.
void Storm::replace(Target target, const std::function<void()>& end) {
  const std::size_t ticks = dice_.one_in(4) ? long_ticks() : dice_.between(1, 3);
  occupy(target.name(), ticks + kRecoveryTicks);
  if (!target.is_worker) {
    end();
    for (const Event& event : testbed_.client(target.index)->events()) {
      judge_.hear(target.index, event);
    }
    testbed_.forget_client(target.index);
    judge_.forget(target.index);
    return after(ticks, target.name() + " is back", [this, target] {
      testbed_.start_client(target.index);
      testbed_.client(target.index)->send(Command::kWork);
    });
  }
  Excuse& excuse = excuse_loss(target);
  excuse.codes.insert(kWorkerRestarted);
  down_.set(target.index);
  end();
  after(ticks, target.name() + " is back", [this, target, &excuse] {
    testbed_.worker(target.index).restart();
    down_.reset(target.index);
    excuse.end = Clock::now();
  });
}

void Storm::end_by_signal(Target target) {
  if (!target.is_worker) process(target).signal(SIGKILL);
  const int status =
      target.is_worker ? testbed_.worker(target.index).kill() : process(target).wait().value_or(-1);
  if (status != 128 + SIGKILL) throw crash(target.name(), process(target));
}

void Storm::kill(Target target) {
  replace(target, [&] { end_by_signal(target); });
}

// As when its host loses power: no other end is told.
void Storm::kill_silently(Target target) {
  replace(target, [&] {
    process(target).signal(SIGSTOP);
    testbed_.cut(testbed_.sockets(process(target).pid(), target.host()), true);
    end_by_signal(target);
  });
}

void Storm::terminate(Target target) {
  replace(target, [&] {
    if (testbed_.worker(target.index).terminate() != 0) throw crash(target.name(), process(target));
  });
}

void Storm::hiccup(Target /*none*/) {
  const std::size_t from = dice_.below(kHosts);
  const std::size_t to = (from + dice_.between(1, kHosts - 1)) % kHosts;
  briefly([&](bool blocked) { testbed_.block(from, to, blocked); });
  occupy("network", kRecoveryTicks);
}

// Between two hosts, one way or both, or between one and all the others.
void Storm::partition(Target /*none*/) {
  const std::size_t one = dice_.below(kHosts);
  const std::size_t other = (one + dice_.between(1, kHosts - 1)) % kHosts;
  const bool isolates = dice_.one_in(3);
  const bool both_ways = dice_.one_in(2);
  std::vector<std::pair<std::size_t, std::size_t>> ways;
  for (std::size_t host = 0; host < kHosts; ++host) {
    if (host == one || (host != other && !isolates)) continue;
    ways.emplace_back(one, host);
    if (both_ways) ways.emplace_back(host, one);
  }
  const auto reaches = [ways](std::size_t client, WorkerSet used) {
    std::bitset<kHosts> hosts;
    hosts.set(kHostOfClient[client]);
    for (std::size_t n = 0; n < kWorkers; ++n)
      hosts[kHostOfWorker[n]] = hosts[kHostOfWorker[n]] || used[n];
    return std::ranges::any_of(ways,
                               [&](auto way) { return hosts[way.first] && hosts[way.second]; });
  };
  Excuse& excuse = judge_.admit({kOfSilence, reaches});
  for (const auto& [from, to] : ways) {
    judge_.note(fmt::format("host {} doesn't reach host {}", from, to));
    testbed_.block(from, to, true);
  }
  const std::size_t ticks = long_ticks();
  occupy("network", ticks + kRecoveryTicks);
  after(ticks, "the partition has healed", [this, ways, &excuse] {
    for (const auto& [from, to] : ways) testbed_.block(from, to, false);
    end_silence(excuse);
  });
}

void Storm::exhaust(Target target) {
  Excuse& excuse = judge_.admit({{kOutOfMemory, kSkipped}, [target](std::size_t, WorkerSet used) {
                                   return used[target.index];
                                 }});
  const auto hog = std::make_shared<Hog>(testbed_.worker(target.index), kKiB << dice_.below(13));
  hog->take_more();
  const std::size_t ticks = dice_.between(3, 8);
  occupy(target.name(), ticks);
  for (std::size_t n = 1; n < ticks; ++n) due_.emplace(now_ + n, [hog] { hog->take_more(); });
  after(ticks, target.name() + " has memory again", [hog, &excuse] {
    hog->leave();
    excuse.end = Clock::now();
  });
}

}  // namespace opchain::testing::fault
