// Who waits for whom across workers, and where that ends.
#pragma once

#include "client/ctl/diagnosis/causes.h"

namespace opchain::ctl {

struct Finding {
  Cause cause;
  // All that it holds up. An op that waits for several causes counts for each.
  std::uint64_t ops = 0;
  // From the farthest wait to the one that meets the cause; or once around a deadlock.
  std::vector<Site> path = {};
};

// Every wait leads to at least one. They refer to the snapshot.
std::vector<Finding> find_causes(const Snapshot& snapshot);

}  // namespace opchain::ctl
