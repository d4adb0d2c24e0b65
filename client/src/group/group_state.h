// What the handles of one Group share, and the one path of every collective.
#pragma once

#include <opchain/group.h>

#include <deque>
#include <mutex>

#include "client/src/issue.h"

namespace opchain::detail {

struct GroupState {
  // Has the ranks created and joined. Waits.
  GroupState(std::vector<Device> devices, const GroupOptions& options);
  ~GroupState();

  const std::vector<Device> devices;
  std::deque<Seat> seats;
  // Held by a Lockstep, whose thread is the conductor.
  std::timed_mutex order;
  std::atomic<std::thread::id> conductor;
};

// Issues or traces a rank's collective. Its group, rank and ranks are filled in here. `spec` is for
// a rank that only receives.
Tensors collective(const Rank& rank, Collective kind, Part part, std::span<const Tensor> inputs,
                   const TensorSpec* spec = nullptr);

Issue::Turn turn_for(const Rank& rank, Collective kind, const Part& part);
// For a graph that is to be called.
std::vector<Issue::Turn> turns_of(const Graph& graph);

// The two ends of a broadcast or a scatter. `x` is read on the root alone, and `whole` on the
// others.
Tensor from_root(const Rank& rank, Collective kind, const Tensor& x, const TensorSpec& whole,
                 int root, const Split& split);

}  // namespace opchain::detail
