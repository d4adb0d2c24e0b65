// Pointwise ops: one generated kernel, swept over the output.
#include "core/ops/axes.h"
#include "core/ops/promotion.h"
#include "daemon/devices/cpu/jobs.h"
#include "daemon/devices/cpu/sweep.h"

namespace opchain::daemon {
namespace {

// A call's operands as arrays. A scalar becomes an array of one element, which is stored here.
class Binding {
 public:
  explicit Binding(const Call& call) : single{&call.op, call.compute, call.output.dtype} {
    const Scalar* scalar = call.attributes.scalars.data();
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      if (const TensorView* input = call.inputs[i]) {
        single.inputs[i].dtype = input->dtype;
        arrays[i] = input->data;
      } else {
        single.inputs[i].dtype = operand_dtype(call.op, i, dtype_of(*scalar), call.compute);
        arrays[i] = reinterpret_cast<std::byte*>(&scalars_[i]);
        store_scalar(*scalar++, single.inputs[i].dtype, arrays[i]);
      }
    }
    arrays[call.inputs.size()] = call.output.data;
  }
  Binding(const Binding&) = delete;

  SingleOp single;
  Sweep::Arrays arrays = {};

 private:
  std::array<std::uint64_t, SingleOp::kMaxInputs> scalars_;
};

Nest make_nest(const Call& call) {
  Nest nest;
  const std::size_t rank = call.output.shape.size();
  for (std::size_t axis = 0; axis < rank; ++axis) {
    Offsets strides = {};
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      if (const TensorView* input = call.inputs[i]) {
        strides[i] = broadcast_stride(*input, axis, rank) * item_bytes(input->dtype);
      }
    }
    strides[call.inputs.size()] = byte_stride(call.output, axis);
    nest.append({call.output.shape[axis], strides});
  }
  return nest;
}

// The view's size if it is dense, and otherwise 0.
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

// If the whole op is one row, sets its stride classes as a Sweep would.
bool as_one_row(const Call& call, std::int64_t size, SingleOp& single) {
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const std::int64_t own = call.inputs[i] == nullptr ? 1 : dense_size(*call.inputs[i]);
    if (own != 1 && own != size) return false;
    single.inputs[i].stride = own == 1 ? Stride::kUniform : Stride::kDense;
  }
  return true;
}

class PointwiseJob final : public Job {
 public:
  PointwiseJob(const Call& call, KernelFinder& kernels)
      : binding_(call), sweep_(make_nest(call), binding_.arrays, binding_.single) {
    sweep_.bind(*use(kernels.find(binding_.single)));
    set_plan(sweep_.tiles(), 1, sweep_.work() <= kInlineWork);
  }

  Status run(const Step& step) override { return sweep_.run(step.tile); }

 private:
  Binding binding_;
  Sweep sweep_;
};

// Apart, so that the one-row path doesn't pay for this one's stack frame.
[[gnu::noinline]] std::optional<Status> try_sweep(const Call& call, Binding& binding,
                                                  KernelFinder& kernels) {
  Sweep sweep(make_nest(call), binding.arrays, binding.single);
  const Kernel& kernel = *kernels.find(binding.single);
  sweep.bind(kernel);
  if (!kernel.ready() || sweep.work() > kInlineWork) return std::nullopt;
  return sweep.run(0);
}

}  // namespace

std::unique_ptr<Job> make_pointwise_job(const Call& call, KernelFinder& kernels) {
  return std::make_unique<PointwiseJob>(call, kernels);
}

std::optional<Status> try_pointwise(const Call& call, KernelFinder& kernels) {
  const std::int64_t size = call.output.size();
  if (size > kInlineWork) return std::nullopt;
  Binding binding(call);
  if (!as_one_row(call, size, binding.single)) return try_sweep(call, binding, kernels);

  const Kernel& kernel = *kernels.find(binding.single);
  if (!kernel.ready() || size * kernel.cost() > kInlineWork) return std::nullopt;
  std::array<Operand, std::tuple_size_v<Sweep::Arrays>> operands;
  for (std::size_t i = 0; i < operands.size(); ++i) operands[i] = {binding.arrays[i], 0, 0};
  return kernel(operands.data(), 1, size) ? division_by_zero() : Status();
}

}  // namespace opchain::daemon
