// How a reduction is cut up. That fixes the order of its additions, so the plan is a function of
// the input's shape and strides alone.
#pragma once

#include "daemon/compiler/reduction_axes.h"

namespace opchain::daemon {

// A kernel sees two axes: one that is kept and one that is folded.
//
//   strip  Neighbouring outputs along the kept axis, which are accumulated together.
//   block  A strip's inputs for a stretch of the folded axis: one kernel call.
//   part   A run of blocks with accumulators of its own, so that threads can share a strip.
//
// The arrays of each axis are those of ReductionAxes.
struct ReductionPlan {
  // The input isn't empty. It need have no data, if `expression` computes it.
  ReductionPlan(const TensorView& input, const AxisSet& axes, DType output, Fold fold,
                const Expression& expression);

  Axis kept;
  Axis folded;
  Nest other_kept;
  Nest other_folded;
  // Whether a kernel's rows run along the folded axis rather than the kept one.
  bool rows_are_folded;

  std::int64_t strip_length;
  std::int64_t block_length;
  std::int64_t strips;
  std::int64_t blocks;  // Of each strip.

  std::int64_t blocks_per_step;
  std::int64_t steps_per_part;
  std::int64_t parts;
  std::int64_t strips_per_tile;  // More than 1 only if a strip takes a single step.
  // For a kernel of cost 1, and saturated.
  std::int64_t work;
};

}  // namespace opchain::daemon
