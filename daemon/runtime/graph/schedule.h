// Orders a graph's nodes, and gathers those that can be one kernel.
#pragma once

#include "core/graph/graph.h"

namespace opchain::daemon {

// One node of any kind, or several that meet the conditions of Fused.
struct Unit {
  struct Member {
    const GraphNode* node;
    // False if only other members use its output.
    bool stored = true;
  };
  std::vector<Member> members;
};

// `views` has each value's strides. A unit comes after those whose outputs it uses. Only pointwise
// ops that can't fail are moved, and those never past an update, a side effect or a body.
std::vector<Unit> schedule(const Graph& graph, std::span<const TensorView* const> views, bool fuse);

}  // namespace opchain::daemon
