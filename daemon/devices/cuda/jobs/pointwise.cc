// Pointwise ops, alone or fused, in one launch; and concat, in one for each input.
#include <vector>

#include "core/ops/axes.h"
#include "daemon/devices/cuda/jobs/generated.h"

namespace opchain::daemon::cuda {
namespace {

constexpr std::int64_t kWarp = 32;
constexpr std::int64_t kSectorBytes = 32;
// Keeps enough loads in flight to cover memory's latency.
constexpr std::int64_t kStridedLanes = 4;

bool has_dense_sink(const GpuSpec& spec, const Axis& columns) {
  return columns.strides[spec.sink()] == item_bytes(spec.graph.nodes.back().dtype);
}

// As many as fill a vector of the widest array, unless that would leave short rows unaligned.
std::uint8_t choose_lanes(const GpuSpec& spec, const Loops::Axes& axes) {
  const Axis& columns = axes.back();
  std::int64_t widest = 1;
  for (std::size_t array = 0; array < spec.arrays(); ++array) {
    if (columns.strides[array] != 0) widest = std::max(widest, item_bytes(spec.array(array).dtype));
  }
  const bool dense = has_dense_sink(spec, columns);
  const std::int64_t lanes = dense ? GpuSpec::kAccessBytes / widest : kStridedLanes;
  const bool rows_fit = dense && (axes.size() == 1 || columns.extent % lanes == 0);
  return rows_fit || columns.extent >= kWarp * lanes ? lanes : 1;
}

// Along long rows, a transposed input would use one element of each 32-byte sector that it fetches.
// Going along that input's own rows instead, the dense arrays still use half of each of theirs.
bool follow_transposed_input(const GpuSpec& spec, Loops::Axes& axes) {
  const Axis& columns = axes.back();
  if (!has_dense_sink(spec, columns) || columns.extent % spec.lanes != 0 ||
      columns.extent < kWarp * spec.lanes) {
    return false;
  }
  for (std::size_t input = 0; input < spec.graph.inputs.size(); ++input) {
    if (std::abs(columns.strides[input]) < kSectorBytes) continue;
    auto* const tight = std::ranges::find_if(axes, [&](const Axis& axis) {
      return axis.extent >= kWarp && axis.strides[input] == item_bytes(spec.array(input).dtype);
    });
    if (tight == axes.end()) continue;
    std::rotate(tight, tight + 1, axes.end());
    return true;
  }
  return false;
}

Pass plan_map(Generated& generated, GpuSpec spec, const Nest& nest) {
  Loops loops{{nest.axes().begin(), nest.axes().end()}};
  if (loops.kept.empty()) loops.kept.emplace_back();
  spec.lanes = choose_lanes(spec, loops.kept);
  spec.transposes = follow_transposed_input(spec, loops.kept);
  return {generated, std::move(spec), loops};
}

class PointwiseJob final : public Job {
 public:
  PointwiseJob(std::span<const Call> calls, Generated& generated)
      : last_(calls.back()),
        expression_(calls),
        pass_(plan_map(generated, gpu_spec_of(expression_), expression_.nest(last_.output))) {}

  bool ready() override { return pass_.ready(); }
  Status prepare() override { return pass_.prepare(); }

  // An op that can fail is never fused.
  bool can_fail() const override { return opchain::can_fail(last_.op, last_.compute); }
  Status explain(const Fault& /*fault*/) const override { return last_.op.integer_fault(); }

  void emit(Launcher& launcher, const Workspace& workspace) override {
    expression_.rebind();
    pass_.emit(launcher, expression_.origins, workspace.fault);
  }

 private:
  const Call& last_;
  Expression expression_;
  Pass pass_;
};

class ConcatJob final : public Job {
 public:
  ConcatJob(const Call& call, Generated& generated) : output_(call.output) {
    const std::size_t along = *resolve_only_axis(call.attributes.axes, output_.shape.size());
    std::int64_t window = 0;
    parts_.reserve(call.inputs.size());
    for (const TensorView* input : call.inputs) {
      if (input->shape[along] == 0) continue;
      Nest nest;
      for (std::size_t axis = 0; axis < output_.shape.size(); ++axis) {
        nest.append({input->shape[axis], {byte_stride(*input, axis), byte_stride(output_, axis)}});
      }
      parts_.push_back(
          {input, window, plan_map(generated, conversion_spec(input->dtype, output_.dtype), nest)});
      window += input->shape[along] * byte_stride(output_, along);
    }
  }

  bool ready() override {
    return std::ranges::all_of(parts_, [](const Part& part) { return part.pass.ready(); });
  }
  Status prepare() override {
    for (Part& part : parts_) OPCHAIN_RETURN_IF_FAILED(part.pass.prepare());
    return {};
  }

  void emit(Launcher& launcher, const Workspace& /*workspace*/) override {
    for (Part& part : parts_) {
      part.pass.emit(launcher, std::array{part.input->data, output_.data + part.window});
    }
  }

 private:
  struct Part {
    const TensorView* input;
    std::int64_t window;  // In the output, in bytes.
    Pass pass;
  };

  const TensorView& output_;
  std::vector<Part> parts_;
};

}  // namespace

std::unique_ptr<Job> make_pointwise_job(std::span<const Call> calls, const Tools& tools) {
  return std::make_unique<PointwiseJob>(calls, *tools.generated);
}

std::unique_ptr<Job> make_concat_job(const Call& call, const Tools& tools) {
  return std::make_unique<ConcatJob>(call, *tools.generated);
}

}  // namespace opchain::daemon::cuda
