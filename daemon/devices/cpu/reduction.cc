// Reductions: generated kernels fold blocks into accumulators, as a ReductionPlan lays out.
#include <cstring>
#include <limits>

#include "daemon/devices/cpu/jobs.h"
#include "daemon/devices/cpu/reduction_plan.h"

namespace opchain::daemon {
namespace {

constexpr std::int64_t kPositionBytes = sizeof(std::int64_t);

// Conversion saturates, so the infinities serve for integers too.
double identity(Fold fold) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (fold == Fold::kSum) return 0;
  if (fold == Fold::kProduct) return 1;
  return prefers_less(fold) ? kInfinity : -kInfinity;
}

// For one strip.
struct Accumulators {
  std::byte* values;
  std::int64_t* positions;
};

struct Strip {
  std::int64_t outer;  // A position in `other_kept`.
  std::int64_t start;  // Along the kept axis.
  std::int64_t length;
};

class ReductionJob final : public Job {
 public:
  ReductionJob(std::span<const Call> calls, const Call& call, KernelFinder& kernels)
      : expression_(calls),
        output_(call.output),
        fold_(fold_of(call.op.name)),
        dtype_(accumulator_dtype(fold_, call.compute)),
        plan_(*call.inputs[0], *resolve_axes(call.attributes.axes, call.inputs[0]->shape.size()),
              output_.dtype, fold_, expression_),
        mean_(call.op.name == "mean"),
        count_(static_cast<double>(plan_.other_folded.size() * plan_.folded.extent)) {
    KernelSpec& spec = expression_.spec;
    spec.nodes.back().dtype = dtype_;
    spec.sink = {plan_.rows_are_folded ? Stride::kUniform : Stride::kDense, fold_};
    classify_operands(spec, plan_.rows_are_folded ? plan_.folded : plan_.kept,
                      ReductionAxes::kFirstOperand);
    fold_kernel_ = use(kernels.find(spec));
    store_kernel_ = use(kernels.find(store_op()));
    if (plan_.parts > 1) {
      merge_kernel_ = use(kernels.find(cast_op({dtype_}, dtype_, {Stride::kDense, fold_})));
      // One more than the parts need, to merge into.
      partials_ = partials_storage_.reserve(((plan_.strips * plan_.parts) + 1) * strip_bytes());
    }
    set_plan(ceil_div(plan_.strips, plan_.strips_per_tile) * plan_.parts, plan_.steps_per_part,
             total_work(plan_.work, fold_kernel_->cost()));
  }

  bool rebind() override {
    expression_.rebind();
    return true;
  }

  Status run(const Step& step) override {
    const auto [group, part] = divided(step.tile, plan_.parts);
    const std::int64_t first_block =
        ((part * plan_.steps_per_part) + step.number) * plan_.blocks_per_step;
    const std::int64_t end_block = std::min(plan_.blocks, first_block + plan_.blocks_per_step);
    Buffer& own = plan_.steps_per_part > 1 ? step.carry : step.scratch;
    const Accumulators sums =
        plan_.parts > 1 ? partial(step.tile) : accumulators(own.reserve(strip_bytes()));

    const std::int64_t first = group * plan_.strips_per_tile;
    for (std::int64_t i = first; i < std::min(plan_.strips, first + plan_.strips_per_tile); ++i) {
      const Strip strip = strip_at(i);
      if (step.number == 0) reset(sums, strip);
      for (std::int64_t block = first_block; block < end_block; ++block)
        fold_block(strip, block, sums);
      if (plan_.parts == 1 && step.number + 1 == plan_.steps_per_part) store(sums, strip);
    }
    return {};
  }

  // Merges each strip's parts, in order.
  void finish() override {
    if (plan_.parts == 1) return;
    const Accumulators total = partial(plan_.strips * plan_.parts);
    for (std::int64_t i = 0; i < plan_.strips; ++i) {
      const Strip strip = strip_at(i);
      reset(total, strip);
      const Operand operands[] = {{partial(i * plan_.parts).values, strip_bytes(), 0},
                                  {total.values, 0, 0},
                                  {reinterpret_cast<std::byte*>(total.positions), 0, 0}};
      (*merge_kernel_)(operands, plan_.parts, strip.length);
      if (finds_position(fold_)) {
        // The kernel found which part won, and that part knows where.
        for (std::int64_t at = 0; at < strip.length; ++at) {
          total.positions[at] = partial((i * plan_.parts) + total.positions[at]).positions[at];
        }
      }
      store(total, strip);
    }
  }

 private:
  SingleOp store_op() const {
    const bool dense = plan_.kept.extent == 1 || plan_.kept.strides[1] == item_bytes(output_.dtype);
    const Sink sink{dense ? Stride::kDense : Stride::kOther};
    if (mean_)
      return {
          find_op("divide"), dtype_, output_.dtype, sink, {{{dtype_}, {dtype_, Stride::kUniform}}}};
    return cast_op({finds_position(fold_) ? DType::kInt64 : dtype_}, output_.dtype, sink);
  }

  // Room for values of any dtype, and then as much for positions.
  std::int64_t strip_bytes() const { return 2 * kPositionBytes * plan_.strip_length; }
  Accumulators accumulators(std::byte* memory) const {
    return {memory, reinterpret_cast<std::int64_t*>(memory) + plan_.strip_length};
  }
  Accumulators partial(std::int64_t tile) const {
    return accumulators(partials_ + (tile * strip_bytes()));
  }

  Strip strip_at(std::int64_t index) const {
    const auto [outer, across] = divided(index, strips_across_);
    const std::int64_t start = across * plan_.strip_length;
    return {outer, start, std::min(plan_.strip_length, plan_.kept.extent - start)};
  }

  std::int64_t offset_of(const Strip& strip, std::size_t array) const {
    return plan_.other_kept.offset(strip.outer, array) + (strip.start * plan_.kept.strides[array]);
  }

  void reset(const Accumulators& sums, const Strip& strip) const {
    fill(sums.values, dtype_, strip.length, identity(fold_));
    if (finds_position(fold_)) std::memset(sums.positions, 0, strip.length * kPositionBytes);
  }

  void fold_block(const Strip& strip, std::int64_t block, const Accumulators& sums) const {
    const auto [outer, along] = divided(block, blocks_along_);
    const std::int64_t start = along * plan_.block_length;
    const std::int64_t length = std::min(plan_.block_length, plan_.folded.extent - start);
    const std::int64_t position = (outer * plan_.folded.extent) + start;

    const bool across = plan_.rows_are_folded;
    std::array<Operand, std::tuple_size_v<Offsets>> operands;
    Operand* next = operands.data();
    std::size_t array = ReductionAxes::kFirstOperand;
    for (std::byte* const origin : expression_.origins) {
      const std::int64_t kept = plan_.kept.strides[array];
      const std::int64_t folded = plan_.folded.strides[array];
      const std::int64_t offset =
          offset_of(strip, array) + plan_.other_folded.offset(outer, array) + (start * folded);
      *next++ = {origin + offset, across ? kept : folded, across ? folded : kept};
      ++array;
    }
    *next++ = {sums.values, across ? item_bytes(dtype_) : 0, 0};
    *next = {reinterpret_cast<std::byte*>(sums.positions), across ? kPositionBytes : 0, 0};
    (*fold_kernel_)(operands.data(), across ? strip.length : length, across ? length : strip.length,
                    position);
  }

  void store(const Accumulators& sums, const Strip& strip) {
    std::byte* from =
        finds_position(fold_) ? reinterpret_cast<std::byte*>(sums.positions) : sums.values;
    const Operand output{output_.data + offset_of(strip, 1), 0, plan_.kept.strides[1]};
    const Operand count{reinterpret_cast<std::byte*>(&count_), 0, 0};
    const Operand operands[] = {{from, 0, 0}, mean_ ? count : output, output};
    (*store_kernel_)(operands, 1, strip.length);
  }

  Expression expression_;
  const TensorView& output_;
  const Fold fold_;
  const DType dtype_;  // Of the accumulators.
  const ReductionPlan plan_;
  const std::int64_t strips_across_ = ceil_div(plan_.kept.extent, plan_.strip_length);
  const std::int64_t blocks_along_ = ceil_div(plan_.folded.extent, plan_.block_length);
  const bool mean_;
  double count_;

  const Kernel* fold_kernel_;
  const Kernel* store_kernel_;
  // These are for a plan with several parts.
  const Kernel* merge_kernel_ = nullptr;
  Buffer partials_storage_;
  std::byte* partials_ = nullptr;
};

}  // namespace

std::unique_ptr<Job> make_reduction_job(std::span<const Call> calls, KernelFinder& kernels) {
  const Call& call = calls.back();
  if (call.inputs[0]->size() > 0) return std::make_unique<ReductionJob>(calls, call, kernels);
  if (call.op.name == "mean") {
    return make_fill_job(call.output, std::numeric_limits<double>::quiet_NaN());
  }
  return make_fill_job(call.output, call.op.name == "prod" || call.op.name == "all");
}

}  // namespace opchain::daemon
