// Seeded random programs, and the trivial in-order interpreter that says what they must give.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "opchain/v1/op.pb.h"

namespace opchain::testing {

struct RandomProgram {
  // An op or, if `free` isn't 0, a free.
  struct Step {
    v1::Op op;
    std::uint64_t free = 0;
    // The steps that must arrive first: the uses that a free or a release must not overtake.
    std::vector<std::size_t> after = {};
  };
  struct Expected {
    std::vector<std::int64_t> values;
    // If not 0, the output of the op that failed first.
    std::uint64_t root = 0;
  };

  RandomProgram(std::uint64_t seed, std::size_t ops);

  // The steps in a random order that keeps only to Step::after.
  std::vector<const Step*> shuffled(std::uint64_t seed) const;

  std::vector<Step> steps;
  // The objects that are left at the end, and those that have been freed.
  std::map<std::uint64_t, Expected> live;
  std::vector<std::uint64_t> freed;
};

}  // namespace opchain::testing
