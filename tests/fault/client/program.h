// A random program. Each step is taken twice: on the workers, and by a plain loop over a vector.
#pragma once

#include <opchain/opchain.h>

#include "tests/fault/client/task.h"
#include "tests/fault/dice.h"

namespace opchain::testing::fault {

// The workers that some programs in a row use, so that each finds the group as the last left it.
struct Crew {
  std::vector<Device> devices;
  WorkerSet workers;
  Clock::time_point since = Clock::time_point::max();
  std::optional<Group> group = {};
};

// All clients use the same.
inline constexpr const char* kPublishedNames[] = {"left", "right"};

class Program {
 public:
  // `plant` names a mistake to make on purpose, which shows that the driver notices it.
  Program(Task& task, Crew& crew, std::uint64_t seed, std::string_view plant)
      : task_(task), crew_(crew), dice_(seed), plant_(plant) {}

  // Random steps, perhaps in a scope that is cancelled or runs out of time.
  void run();
  // Each kind of step once, and a large tensor over each path.
  void run_every_step();

 private:
  // They wrap, so any order of additions gives the same.
  using Numbers = std::vector<std::uint64_t>;
  // All of a program's tensors have one length, so any two can be combined.
  struct Value {
    Tensor tensor;
    Numbers model;
  };
  struct Fetch {
    Future<Numbers> future;
    Numbers model;
  };
  struct Step {
    const char* name;
    void (Program::*take)();
    bool needs_group;
  };
  static const std::vector<Step> kSteps;

  void take(const Step& step);
  void make_mistake();
  void finish();
  void check(std::span<const std::uint64_t> got, const Numbers& model);

  const Device& any_device() { return dice_.pick(crew_.devices); }
  Value fresh(const Device& device);
  Value any_value();
  Value value_on(const Device& device);
  void keep(Value value);
  const Group& group();
  // One value on each rank: the tensors and their models.
  std::pair<std::vector<Tensor>, std::vector<Numbers>> parts();
  std::pair<int, int> two_ranks();

  // In steps.cc.
  void upload();
  void compute();
  void reverse();
  void add_in_place();
  void update_slice();
  void call_loop();
  void move();
  void fetch();
  void view();
  void linger();
  void publish();
  void all_reduce();
  void broadcast();
  void scatter_and_gather();
  void all_to_all();
  void call_on_group();
  void send();
  void send_and_cancel();

  Task& task_;
  Crew& crew_;
  Dice dice_;
  const std::string_view plant_;
  std::size_t length_ = 0;
  // For this program's messages, which share it so that their order matters.
  const std::int64_t tag_ = static_cast<std::int64_t>(dice_.bits() >> 2);
  std::vector<Value> values_;
  std::vector<Fetch> fetches_;
  std::vector<std::pair<HostView, Numbers>> views_;
};

}  // namespace opchain::testing::fault
