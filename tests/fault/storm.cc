// Which fault comes next, and when it ends. faults.cc has the faults themselves.
#include "tests/fault/storm.h"

#include <fmt/core.h>

namespace opchain::testing::fault {

Finding crash(const std::string& name, Process& process) {
  constexpr std::size_t kLastBytes = 8192;
  const std::string log = process.err();
  return Finding(fmt::format("a crash: {} ended with status {}, after\n{}", name,
                             process.wait({}).value_or(-1),
                             log.substr(log.size() - std::min(log.size(), kLastBytes))));
}

Storm::Storm(Testbed& testbed, Judge& judge, std::uint64_t seed, int families)
    : testbed_(testbed),
      judge_(judge),
      dice_(seed),
      families_(families | kGentle),
      mortal_workers_{dice_.below(kWorkers)},
      mortal_client_(dice_.below(kClients)) {
  mortal_workers_[1] = (mortal_workers_[0] + dice_.between(1, kWorkers - 1)) % kWorkers;
}

std::string Storm::Target::name() const {
  return fmt::format("{}{}", is_worker ? 'w' : 'c', index + 1);
}

bool Storm::tick(bool strikes) {
  ++now_;
  while (!due_.empty() && due_.begin()->first <= now_) due_.extract(due_.begin()).mapped()();
  for (int attempts = strikes ? 32 : 0; attempts > 0; --attempts) {
    const Kind& kind = dice_.pick(kKinds);
    if ((kind.family & families_) == 0) continue;
    const std::optional<Target> target = choose_target(kind);
    if (!target) continue;
    judge_.count(kind.name);
    judge_.note(kind.target == Kind::kNetwork ? kind.name
                                              : fmt::format("{}: {}", kind.name, target->name()));
    (this->*kind.strike)(*target);
    return true;
  }
  return false;
}

std::optional<Storm::Target> Storm::choose_target(const Kind& kind) {
  Target target{};
  if (kind.target == Kind::kAnyWorker) target = {true, dice_.below(kWorkers)};
  if (kind.target == Kind::kAnyClient) target = {false, dice_.below(kClients)};
  if (kind.target == Kind::kMortalWorker) target = {true, dice_.pick(mortal_workers_)};
  if (kind.target == Kind::kMortalClient) target = {false, mortal_client_};
  const std::string name = kind.target == Kind::kNetwork ? "network" : target.name();
  return free_at_[name] <= now_ ? std::optional(target) : std::nullopt;
}

void Storm::occupy(const std::string& name, std::size_t ticks) { free_at_[name] = now_ + ticks; }

void Storm::after(std::size_t ticks, const std::string& what, std::function<void()> action) {
  due_.emplace(now_ + ticks, [this, what, action = std::move(action)] {
    action();
    judge_.note(what);
  });
}

std::size_t Storm::long_ticks() {
  const std::size_t lease = kLease / kTick;
  return dice_.between(2 * lease / 3, 3 * lease / 2);
}

Process& Storm::process(Target target) {
  return target.is_worker ? testbed_.worker(target.index).process()
                          : testbed_.client(target.index)->process();
}

// About half of them, or all.
std::vector<Socket> Storm::some_dialled(Target target) {
  std::vector<Socket> sockets = testbed_.sockets(process(target).pid(), target.host());
  std::erase_if(sockets, [](const Socket& socket) { return !socket.is_dialled(); });
  Dice own(dice_.bits());
  if (own.one_in(2)) std::erase_if(sockets, [&](const Socket&) { return own.one_in(2); });
  return sockets;
}

}  // namespace opchain::testing::fault
