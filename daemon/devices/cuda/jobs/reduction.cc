// Reductions: one pass, and a second over partial results if the outputs are too few to fill the
// GPU. The plan fixes the order of the additions, so among floats it heeds the input's dtype, shape
// and strides, and nothing that fusion or alignment changes.
#include <bit>

#include "core/ops/promotion.h"
#include "daemon/compiler/reduction_axes.h"
#include "daemon/devices/cuda/jobs/generated.h"

namespace opchain::daemon::cuda {
namespace {

// Twice what a multiprocessor holds, so that the last blocks to run are a small share.
constexpr std::int64_t kThreadsPerMultiprocessor = 4096;
// A thread folds at least so many steps before a team, or another part, is worth its cost.
constexpr std::int64_t kStepsPerMember = 4;
constexpr std::int64_t kStepsPerPartMember = 16;
constexpr std::int64_t kMaxParts = 65'535;
// Neighbours that read a whole cache line together, and a whole warp.
constexpr std::int64_t kMinTeamAcross = 8;
constexpr std::int64_t kMinUnitsDown = 32;
// Kept columns have an accumulator each.
constexpr std::int64_t kMaxKeptLanes = 8;
constexpr std::int64_t kPositionBytes = sizeof(std::int64_t);

std::int64_t power_of_two_above(std::int64_t count) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

// A broadcast axis says nothing about where the input's neighbouring elements are.
std::pair<bool, std::int64_t> looseness(const Axis& axis) {
  return {axis.strides[0] == 0, std::abs(axis.strides[0])};
}

Loops::Axes tightest_last(const Nest& nest, bool may_reorder) {
  Loops::Axes axes(nest.axes().begin(), nest.axes().end());
  if (axes.empty()) axes.emplace_back();
  if (may_reorder) {
    auto* const tightest = std::ranges::min_element(axes, {}, looseness);
    std::rotate(tightest, tightest + 1, axes.end());
  }
  return axes;
}

// Sets the spec's columns and lanes, by array 0.
void choose_columns(GpuSpec& spec, const Loops& loops, DType input) {
  const Axis& kept = loops.kept.back();
  const Axis& folded = loops.folded.back();
  spec.columns_are_folded =
      folded.extent > 1 && (kept.extent == 1 || looseness(folded) < looseness(kept));
  const Axis& columns = spec.columns_are_folded ? folded : kept;
  std::int64_t widest = item_bytes(input);
  // No order of folding changes an integer, so there a fused run's own inputs may have a say.
  if (kind_of(spec.graph.nodes.back().dtype) != Kind::kReal) {
    for (std::size_t i = 0; i < spec.graph.inputs.size(); ++i) {
      if (!spec.is_scalar(i)) widest = std::max(widest, item_bytes(spec.array(i).dtype));
    }
  }
  std::int64_t lanes = GpuSpec::kAccessBytes / widest;
  if (!spec.columns_are_folded) lanes = std::min(lanes, kMaxKeptLanes);
  spec.lanes = columns.strides[0] == item_bytes(input) && columns.extent >= lanes ? lanes : 1;
}

void share_out(Loops& loops, const GpuSpec& spec, int multiprocessors) {
  const auto count = [&](const Loops::Axes& axes, bool columns) {
    if (!columns) return size_of(axes);
    return size_of(axes) / axes.back().extent * ceil_div(axes.back().extent, spec.lanes);
  };
  const bool across = spec.columns_are_folded;
  const std::int64_t units = count(loops.kept, !across);
  const std::int64_t steps = count(loops.folded, across);
  const std::int64_t threads = ceil_div(multiprocessors * kThreadsPerMultiprocessor, units);

  std::int64_t team = std::min(threads, ceil_div(steps, kStepsPerMember));
  if (across) team = std::max(team, std::min(steps, kMinTeamAcross));
  const std::int64_t beside = across ? 1 : power_of_two_above(std::min(units, kMinUnitsDown));
  team = std::min(power_of_two_above(team), GpuSpec::kThreads / beside);
  const std::int64_t parts =
      std::min(ceil_div(threads, team), steps / (team * kStepsPerPartMember));
  loops.team = team;
  loops.parts = std::clamp<std::int64_t>(parts, 1, kMaxParts);
}

// From the arrays of ReductionAxes to those of the kernel.
void renumber_arrays(Loops& loops, std::size_t operands) {
  for (Loops::Axes* axes : {&loops.kept, &loops.folded}) {
    for (Axis& axis : *axes) {
      const std::int64_t output = axis.strides[1];
      std::shift_left(axis.strides.begin(), axis.strides.end(), ReductionAxes::kFirstOperand);
      axis.strides[operands] = output;
    }
  }
}

class ReductionJob final : public Job {
 public:
  ReductionJob(std::span<const Call> calls, const Call& call, const Tools& tools)
      : expression_(calls), output_(call.output), fold_(fold_of(call.op.name)) {
    const TensorView& input = *call.inputs[0];
    const ReductionAxes axes(input, *resolve_axes(call.attributes.axes, input.shape.size()), 1,
                             fold_, expression_);
    Loops loops{tightest_last(axes.kept, true), tightest_last(axes.folded, !finds_position(fold_))};
    // With no steps to take, the kernel writes the identity, or 0 / 0 for a mean.
    if (input.size() == 0) loops.folded = {Axis{0}};

    GpuSpec spec = gpu_spec_of(expression_);
    const DType accumulator = accumulator_dtype(fold_, call.compute);
    spec.graph.nodes.back().dtype = accumulator;
    spec.graph.sink.fold = fold_;
    choose_columns(spec, loops, input.dtype);
    const int multiprocessors = tools.context.properties().multiprocessors;
    share_out(loops, spec, multiprocessors);
    renumber_arrays(loops, expression_.origins.size());

    const Finish finish = call.op.name == "mean" ? Finish::kMean : Finish::kResult;
    if (loops.parts > 1) {
      spec.finish = Finish::kPartials;
      partials_ = loops.parts * output_.size();
      Pass& first = passes_.emplace_back(*tools.generated, std::move(spec), loops);
      first.set(GpuParameter::kPartStride, output_.size());
      first.set(GpuParameter::kPositionsOffset, positions_offset());
      spec = merge_spec(accumulator);
      loops = merge_loops(spec, loops.parts, multiprocessors);
    }
    spec.finish = finish;
    spec.output = output_.dtype;
    const auto count = static_cast<double>(axes.folded.size());
    passes_.emplace_back(*tools.generated, std::move(spec), loops)
        .set(GpuParameter::kDivisor, std::bit_cast<std::uint64_t>(count));
  }

  bool ready() override { return std::ranges::all_of(passes_, &Pass::ready); }
  Status prepare() override {
    for (Pass& pass : passes_) OPCHAIN_RETURN_IF_FAILED(pass.prepare());
    return {};
  }

  std::size_t scratch_bytes() const override {
    return positions_offset() * (finds_position(fold_) ? 2 : 1);
  }

  void emit(Launcher& launcher, const Workspace& workspace) override {
    expression_.rebind();
    auto origins = expression_.origins;
    if (passes_.size() > 1) {
      origins.push_back(workspace.scratch);
      passes_.front().emit(launcher, origins);
      origins = {workspace.scratch};
      if (finds_position(fold_)) origins.push_back(workspace.scratch + positions_offset());
    }
    origins.push_back(output_.data);
    passes_.back().emit(launcher, origins);
  }

 private:
  // The scratch has room for values of any dtype, and then the positions.
  std::int64_t positions_offset() const { return partials_ * kPositionBytes; }

  GpuSpec merge_spec(DType accumulator) const {
    GpuSpec spec = conversion_spec(accumulator, accumulator);
    if (finds_position(fold_)) spec.graph.inputs.push_back({DType::kInt64});
    spec.graph.sink.fold = fold_;
    spec.merges = true;
    return spec;
  }

  // The partial results have a row for each part.
  Loops merge_loops(const GpuSpec& spec, std::int64_t parts, int multiprocessors) const {
    Axis kept{output_.size()};
    Axis folded{parts};
    for (std::size_t array = 0; array < spec.sink(); ++array) {
      kept.strides[array] = item_bytes(spec.array(array).dtype);
      folded.strides[array] = kept.strides[array] * kept.extent;
    }
    kept.strides[spec.sink()] = 1;
    Loops loops{{kept}, {folded}};
    share_out(loops, spec, multiprocessors);
    loops.parts = 1;
    return loops;
  }

  Expression expression_;
  const TensorView& output_;
  const Fold fold_;
  std::int64_t partials_ = 0;
  absl::InlinedVector<Pass, 2> passes_;
};

}  // namespace

std::unique_ptr<Job> make_reduction_job(std::span<const Call> calls, const Tools& tools) {
  return std::make_unique<ReductionJob>(calls, calls.back(), tools);
}

}  // namespace opchain::daemon::cuda
