#include "daemon/devices/cpu/reduction_plan.h"

#include <algorithm>
#include <cstdlib>

#include "daemon/devices/cpu/job.h"

namespace opchain::daemon {
namespace {

// A strip's accumulators fit the first-level cache.
constexpr std::int64_t kMaxStripLength = 2048;
// Bounds how many values one lane adds in a row, and with that the rounding error.
constexpr std::int64_t kMaxBlockLength = 16'384;
// Strips are split until there are this many tiles, as long as their accumulators stay few.
constexpr std::int64_t kWantedTiles = 256;
constexpr std::int64_t kMaxPartials = 32'768;

bool prefers_folded_rows(const Axis& kept, const Axis& folded) {
  if (kept.extent < kShortAxis || folded.extent < kShortAxis) return folded.extent > kept.extent;
  return kept.strides[0] == 0 || std::abs(folded.strides[0]) <= std::abs(kept.strides[0]);
}

}  // namespace

ReductionPlan::ReductionPlan(const TensorView& input, const AxisSet& axes, DType output, Fold fold,
                             const Expression& expression) {
  ReductionAxes all(input, axes, item_bytes(output), fold, expression);
  other_kept = std::move(all.kept);
  other_folded = std::move(all.folded);
  kept = other_kept.remove_tightest(0);
  folded = finds_position(fold) ? other_folded.remove_innermost() : other_folded.remove_tightest(0);
  rows_are_folded = prefers_folded_rows(kept, folded);

  const Axis& row = rows_are_folded ? folded : kept;
  const std::int64_t cost = classify(row.strides[0], input.dtype) == Stride::kOther ? 4 : 1;
  const std::int64_t budget = kStepWork / cost;
  std::int64_t block_work = 0;
  if (rows_are_folded) {
    block_length = std::min(folded.extent, kMaxBlockLength);
    const std::int64_t row_work = block_length + (4 * kRowOverhead);
    strip_length = std::min({kept.extent, kMaxStripLength, ceil_div(budget, row_work)});
    block_work = strip_length * row_work;
  } else {
    strip_length = std::min(kept.extent, kMaxStripLength);
    const std::int64_t row_work = strip_length + kRowOverhead;
    block_length = std::min(folded.extent, ceil_div(budget, row_work));
    block_work = block_length * row_work;
  }
  strips = other_kept.size() * ceil_div(kept.extent, strip_length);
  blocks = other_folded.size() * ceil_div(folded.extent, block_length);

  blocks_per_step = std::clamp<std::int64_t>(budget / block_work, 1, blocks);
  const std::int64_t steps = ceil_div(blocks, blocks_per_step);
  const std::int64_t most_parts = std::min(kWantedTiles, kMaxPartials / strip_length) / strips;
  steps_per_part = ceil_div(steps, std::max<std::int64_t>(most_parts, 1));
  parts = ceil_div(steps, steps_per_part);
  const std::int64_t step_work = blocks_per_step * block_work;
  strips_per_tile = steps == 1 ? ceil_div(budget, step_work) : 1;
  work = total_work(total_work(strips, steps), step_work);
}

}  // namespace opchain::daemon
