// Pointwise ops, alone or fused: one generated kernel, swept over the output.
#include "core/ops/promotion.h"
#include "daemon/compiler/expression.h"
#include "daemon/devices/cpu/jobs.h"
#include "daemon/devices/cpu/sweep.h"

namespace opchain::daemon {
namespace {

class PointwiseJob final : public Job {
 public:
  PointwiseJob(std::span<const Call> calls, KernelFinder& kernels)
      : expression_(calls),
        sweep_(expression_.nest(calls.back().output), expression_.origins, expression_.spec) {
    sweep_.bind(*use(kernels.find(expression_.spec)));
    set_plan(sweep_.tiles(), 1, sweep_.work());
  }

  bool rebind() override {
    expression_.rebind();
    sweep_.move_to(expression_.origins);
    return true;
  }

  Status run(const Step& step) override { return sweep_.run(step.tile); }

 private:
  Expression expression_;
  Sweep sweep_;
};

// The view's size if it is row-major with no gaps, and otherwise 0.
std::int64_t dense_size(const TensorView& view) {
  const std::int64_t* shape = view.shape.data();
  const std::int64_t* strides = view.strides.data();
  std::int64_t size = 1;
  for (std::size_t axis = view.shape.size(); axis-- > 0;) {
    if (strides[axis] != size && shape[axis] != 1) return 0;
    size *= shape[axis];
  }
  return size;
}

}  // namespace

std::unique_ptr<Job> make_pointwise_job(std::span<const Call> calls, KernelFinder& kernels) {
  return std::make_unique<PointwiseJob>(calls, kernels);
}

std::optional<Status> try_pointwise(const Call& call, KernelFinder& kernels) {
  const std::int64_t size = dense_size(call.output);
  if (size == 0 || size > kInlineWork) return std::nullopt;

  SingleOp single{&call.op, call.compute, call.output.dtype};
  std::array<Operand, SingleOp::kMaxInputs + 1> operands;
  std::array<std::uint64_t, SingleOp::kMaxInputs> scalars;
  const Scalar* scalar = call.attributes.scalars.data();
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (const TensorView* input = call.inputs[i]) {
      const std::int64_t own = dense_size(*input);
      if (own != 1 && own != size) return std::nullopt;
      single.inputs[i] = {input->dtype, own == 1 ? Stride::kUniform : Stride::kDense};
      operands[i] = {input->data, 0, 0};
    } else {
      single.inputs[i] = {operand_dtype(call.op, i, dtype_of(*scalar), call.compute),
                          Stride::kUniform};
      operands[i] = {reinterpret_cast<std::byte*>(&scalars[i]), 0, 0};
      store_scalar(*scalar++, single.inputs[i].dtype, operands[i].data);
    }
  }
  operands[call.inputs.size()] = {call.output.data, 0, 0};

  const Kernel& kernel = *kernels.find(single);
  if (!kernel.ready() || size * kernel.cost() > kInlineWork) return std::nullopt;
  return kernel(operands.data(), 1, size) ? call.op.integer_fault() : Status();
}

}  // namespace opchain::daemon
