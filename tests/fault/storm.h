// A series of faults, several of which may be in force at once.
#pragma once

#include <thread>

#include "tests/fault/dice.h"
#include "tests/fault/judge.h"
#include "tests/fault/testbed.h"

namespace opchain::testing::fault {

// Where workers are lost all the time, nearly any error has an explanation. So most storms bring
// only the gentle faults, which excuse nothing, and those of one other family.
enum Family : std::uint8_t { kGentle = 1, kLinks = 2, kMemory = 4, kLosses = 8 };

// One fault begins in each. All choices depend on ticks and never on the clock, so a seed always
// gives the same faults in the same order.
inline constexpr std::chrono::milliseconds kTick{200};

// For a process that has ended in a way that it shouldn't have.
Finding crash(const std::string& name, Process& process);

class Storm {
 public:
  // It kills only two workers and one client, so that the others carry any leak to the next check.
  Storm(Testbed& testbed, Judge& judge, std::uint64_t seed, int families);

  // Ends the faults that are due. If `strikes`, it then begins one if it can, and says whether it
  // did.
  bool tick(bool strikes);
  bool is_over() const { return due_.empty(); }
  // Whether the storm has ended that process.
  bool is_down(std::size_t worker) const { return down_[worker]; }

 private:
  // A worker, or a client.
  struct Target {
    bool is_worker;
    std::size_t index;

    std::string name() const;
    std::size_t host() const { return is_worker ? kHostOfWorker[index] : kHostOfClient[index]; }
  };
  struct Kind {
    const char* name;
    Family family;
    enum : std::uint8_t { kAnyWorker, kAnyClient, kMortalWorker, kMortalClient, kNetwork } target;
    void (Storm::*strike)(Target);
  };
  static const std::vector<Kind> kKinds;

  std::optional<Target> choose_target(const Kind& kind);
  // No other fault picks it until then.
  void occupy(const std::string& name, std::size_t ticks);
  void after(std::size_t ticks, const std::string& what, std::function<void()> action);
  // Around the lease, on either side.
  std::size_t long_ticks();
  Process& process(Target target);
  std::vector<Socket> some_dialled(Target target);
  Excuse& excuse_loss(Target target);
  void briefly(const std::function<void(bool)>& set);
  void cut_some(Target target, bool silently);
  void replace(Target target, const std::function<void()>& end);
  void end_by_signal(Target target);

  void cut(Target target) { cut_some(target, false); }
  void cut_silently(Target target) { cut_some(target, true); }
  void swallow(Target target);
  void pause(Target target);
  void stop(Target target);
  void kill(Target target);
  void kill_silently(Target target);
  void terminate(Target target);
  void hiccup(Target target);
  void partition(Target target);
  void exhaust(Target target);

  Testbed& testbed_;
  Judge& judge_;
  Dice dice_;
  const int families_;
  std::array<std::size_t, 2> mortal_workers_;
  std::size_t mortal_client_;
  WorkerSet down_;
  std::size_t now_ = 0;
  std::map<std::string, std::size_t> free_at_;
  std::multimap<std::size_t, std::function<void()>> due_;
};

}  // namespace opchain::testing::fault
