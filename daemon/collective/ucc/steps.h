// A collective, as the UCC calls that one rank makes for it.
#pragma once

#include <ucc/api/ucc.h>

#include <functional>
#include <variant>
#include <vector>

#include "daemon/collective/engine.h"

namespace opchain::daemon::ucc {

// Each rank's part of a buffer, in elements.
struct Blocks {
  std::vector<std::uint64_t> counts;
  std::vector<std::uint64_t> offsets;
};

struct Call {
  // Without the arrays of a side that has blocks.
  ucc_coll_args_t args;
  // About how much moves.
  std::size_t bytes = 0;
  Blocks source = {};
  Blocks destination = {};
};

// A call, or what a rank does alone between two. It holds no storage, so any thread may have it.
using Step = std::variant<Call, std::function<void()>>;
using Steps = std::vector<Step>;

// Whether UCC gives the results that Reduction promises.
bool can_plan(const Agreement& call);

// Every rank gets the same calls in the same order.
Steps plan(const Work& work, std::uint32_t rank);

}  // namespace opchain::daemon::ucc
