// matmul: floats by cuBLASLt, and the rest by a tiled kernel.
#include <bit>

#include "daemon/devices/cuda/jobs/blas.h"
#include "daemon/devices/cuda/jobs/builtins.h"
#include "daemon/devices/primitives.h"

namespace opchain::daemon::cuda {
namespace {

// Any product, straight from operands of any dtypes and strides.
class TiledJob final : public BuiltinJob {
 public:
  TiledJob(const Call& call, const Tools& tools)
      : BuiltinJob(tools, {Family::kProduct}),
        call_(call),
        shape_(call.inputs[0]->shape, call.inputs[1]->shape) {}

  void emit(Launcher& launcher, const Workspace& /*workspace*/) override {
    const std::int64_t batches = call_.output.size() / (shape_.m * shape_.n);
    constexpr int kSide = kernels::Multiply::kSide;
    builtins().launch_blocks(launcher, kernel(call_.output.dtype),
                             batches * ceil_div(shape_.m, kSide) * ceil_div(shape_.n, kSide),
                             kernels::Multiply{elements_of(call_.output), batches, shape_.m,
                                               shape_.n, shape_.k, factor(true), factor(false)});
  }

 private:
  // Integers wrap, so any width that is enough will do; a sum of bools must not wrap to 0.
  static Builtin kernel(DType dtype) {
    const bool wide = item_size(dtype) == 8 || dtype == DType::kBool;
    if (kind_of(dtype) == Kind::kReal) {
      return wide ? Builtin::kMultiplyFloat64 : Builtin::kMultiplyFloat32;
    }
    return wide ? Builtin::kMultiplyInt64 : Builtin::kMultiplyInt32;
  }

  kernels::Multiply::Factor factor(bool left) const {
    const TensorView& operand = *call_.inputs[left ? 0 : 1];
    const MatrixLayout matrix = MatrixLayout::of(operand, left);
    kernels::Multiply::Factor factor{
        elements_of(operand), matrix.row_stride, matrix.column_stride, {}};
    if (!left) std::swap(factor.outer_stride, factor.inner_stride);
    for (std::size_t axis = shape_.batch_rank; axis-- > 0;) {
      wrap(factor.batch, call_.output.shape[axis], shape_.batch_stride(operand, axis));
    }
    return factor;
  }

  const Call& call_;
  const ProductShape shape_;
};

// An operand of another dtype, or with strides that the library can't follow, as a dense copy in
// scratch memory. The copy doesn't repeat matrices that are broadcast.
class Conversion {
 public:
  Conversion(const Call& product, const TensorView& operand, const Tools& tools)
      : operand_(operand),
        source_(without_repeats(operand)),
        copy_(dense_view({product.output.dtype, source_.shape}, imaginary_origin())),
        attributes_{.dtype = copy_.dtype},
        call_{*find_op("astype"), attributes_, {&input_, 1}, copy_, copy_.dtype, product.abandoned},
        job_(make_pointwise_job({&call_, 1}, tools)) {}
  Conversion(const Conversion&) = delete;
  Conversion& operator=(const Conversion&) = delete;

  const TensorView& copy() const { return copy_; }
  Job& job() const { return *job_; }

  // The job's own scratch memory follows the copy.
  std::size_t scratch_bytes() const { return copy_bytes() + job_->scratch_bytes(); }

  void emit(Launcher& launcher, std::byte* scratch) {
    source_.data = operand_.data;
    copy_.data = scratch;
    job_->emit(launcher, {scratch + copy_bytes()});
  }

 private:
  static TensorView without_repeats(TensorView view) {
    for (std::size_t axis = 0; axis + 2 < view.shape.size(); ++axis) {
      if (view.strides[axis] == 0) view.shape[axis] = 1;
    }
    return view;
  }

  std::size_t copy_bytes() const {
    ScratchPlan plan;
    plan.add(copy_.bytes());
    return plan.bytes();
  }

  const TensorView& operand_;
  TensorView source_;
  const TensorView* const input_ = &source_;
  TensorView copy_;
  const Attributes attributes_;
  const Call call_;
  const std::unique_ptr<Job> job_;
};

// The library chooses its algorithm, and so its order of summation, by alignment. So it is always
// promised the best that the strides allow, and a tensor that starts off a multiple of kAlignment
// goes through scratch memory, with its strides as they are.
class LibraryJob final : public BuiltinJob {
 public:
  LibraryJob(const Call& call, const Tools& tools)
      : BuiltinJob(tools, {Family::kMovement}),
        call_(call),
        blas_(tools.blas),
        tiled_(call, tools) {
    const ProductShape shape(call.inputs[0]->shape, call.inputs[1]->shape);
    for (const bool left : {true, false}) {
      const TensorView& operand = *call.inputs[left ? 0 : 1];
      if (!usable_in_place(operand, left, shape)) {
        conversions_[left ? 0 : 1] = std::make_unique<Conversion>(call, operand, tools);
      }
    }
    declined_ = !describe(shape);
  }

  bool ready() override {
    if (!declined_ && plan_ == nullptr) adopt(blas_->find(gemm_));
    if (declined_) return tiled_.ready();
    return plan_ != nullptr && BuiltinJob::ready() &&
           std::ranges::all_of(conversions_,
                               [](auto& each) { return !each || each->job().ready(); });
  }

  Status prepare() override {
    if (!declined_ && plan_ == nullptr) {
      Result<std::shared_ptr<const GemmPlan>> plan = blas_->plan(gemm_);
      if (!plan.ok()) return plan.status();
      adopt(std::move(*plan));
    }
    if (declined_) return tiled_.prepare();
    for (const auto& each : conversions_) {
      if (each && !each->job().ready()) OPCHAIN_RETURN_IF_FAILED(each->job().prepare());
    }
    return BuiltinJob::prepare();
  }

  // It depends on the data pointers.
  std::size_t scratch_bytes() const override {
    if (declined_) return 0;
    ScratchPlan scratch;
    for (std::size_t side = 0; side < 3; ++side) scratch.add(staging_bytes(side));
    scratch.add(plan_->workspace_bytes());
    return scratch.bytes();
  }

  void emit(Launcher& launcher, const Workspace& workspace) override {
    if (declined_) return tiled_.emit(launcher, workspace);
    ScratchPlan scratch;
    std::array<std::byte*, 4> data = {};
    for (std::size_t side = 0; side < 3; ++side) {
      const std::size_t bytes = staging_bytes(side);
      data[side] = bytes == 0 ? tensor(side).data : workspace.scratch + scratch.add(bytes);
      if (bytes == 0 || side == kOutput) continue;
      if (converted(side)) {
        conversions_[side]->emit(launcher, data[side]);
      } else {
        copy_bytes(launcher, tensor(side).data, data[side], bytes);
      }
    }
    if (plan_->workspace_bytes() > 0) data[kWorkspace] = workspace.scratch + scratch.bytes();

    for (std::int64_t i = 0; i < loops_.size(); ++i) {
      Invocation invocation{gemm_, data};
      for (std::size_t side = 0; side < 3; ++side) invocation.data[side] += loops_.offset(i, side);
      launcher.call(std::as_bytes(std::span(&invocation, 1)),
                    [plan = plan_, at = invocation.data](CUstream stream) {
                      return plan->enqueue(at[0], at[1], at[kOutput], at[kWorkspace], stream);
                    });
    }
    if (data[kOutput] != call_.output.data) {
      copy_bytes(launcher, data[kOutput], call_.output.data, call_.output.bytes());
    }
  }

 private:
  // After the two operands.
  static constexpr std::size_t kOutput = 2;
  static constexpr std::size_t kWorkspace = 3;
  static constexpr std::uint64_t kAlignment = 16;
  // For batch axes that don't merge. More would hold up the thread that enqueues them.
  static constexpr std::int64_t kMaxCalls = 256;
  static constexpr std::int64_t kMaxSize = INT32_MAX;
  // Some of the library's kernels take the batch as a grid's third extent.
  static constexpr std::int64_t kMaxBatch = 65'535;

  struct Invocation {
    Gemm gemm;
    std::array<std::byte*, 4> data;
  };

  bool usable_in_place(const TensorView& operand, bool left, const ProductShape& shape) const {
    for (std::size_t axis = 0; axis < shape.batch_rank; ++axis) {
      if (shape.batch_stride(operand, axis) < 0) return false;
    }
    return operand.dtype == call_.output.dtype &&
           MatrixLayout::of(operand, left)
               .lay_out(left ? shape.m : shape.k, left ? shape.k : shape.n);
  }

  bool converted(std::size_t side) const { return side < kOutput && conversions_[side] != nullptr; }

  // As the library sees it.
  const TensorView& tensor(std::size_t side) const {
    if (side == kOutput) return call_.output;
    return converted(side) ? conversions_[side]->copy() : *call_.inputs[side];
  }

  // Fills in gemm_ and loops_. False if the product isn't one for the library.
  bool describe(const ProductShape& shape) {
    const std::int64_t item = item_bytes(call_.output.dtype);
    std::array<MatrixLayout, 3> sides = {
        MatrixLayout::of(tensor(0), true),
        MatrixLayout::of(tensor(1), false),
        {call_.output.dtype, shape.n * item, item, false, shape.n}};
    std::int64_t m = shape.m;
    loops_ = shape.batch(tensor(0), tensor(1), call_.output);
    // A batch of matrices that meet the same right side is one taller matrix.
    if (!loops_.axes().empty()) {
      const Axis last = loops_.axes().back();
      MatrixLayout taller = sides[0];
      if (m == 1) taller.row_stride = last.strides[0];
      if (continues(last, {m, {taller.row_stride, 0, sides[kOutput].row_stride}}) &&
          m * last.extent <= kMaxSize && taller.lay_out(m * last.extent, shape.k)) {
        sides[0] = taller;
        m *= loops_.remove_innermost().extent;
      }
    }
    if (!sides[0].lay_out(m, shape.k) || !sides[1].lay_out(shape.k, shape.n)) return false;

    const std::span axes = loops_.axes();
    const Axis batch =
        loops_.remove(std::ranges::max_element(axes, {}, &Axis::extent) - axes.begin());
    const auto operand = [&](std::size_t side) {
      std::uint64_t bits = kAlignment | (sides[side].stride * item) | batch.strides[side];
      for (const Axis& loop : loops_.axes()) bits |= loop.strides[side];
      return Gemm::Operand{sides[side].transposed, sides[side].stride, batch.strides[side] / item,
                           std::int64_t{1} << std::countr_zero(bits)};
    };
    gemm_ = {static_cast<std::int64_t>(call_.output.dtype),
             m,
             shape.n,
             shape.k,
             batch.extent,
             operand(0),
             operand(1),
             operand(kOutput)};
    return loops_.size() <= kMaxCalls && batch.extent <= kMaxBatch &&
           std::max({m, shape.n, shape.k}) <= kMaxSize;
  }

  void adopt(std::shared_ptr<const GemmPlan> plan) {
    plan_ = std::move(plan);
    declined_ = plan_ != nullptr && !plan_->exists();
  }

  // 0 if the library uses the tensor where it is.
  std::size_t staging_bytes(std::size_t side) const {
    if (converted(side)) return conversions_[side]->scratch_bytes();
    const TensorView& view = tensor(side);
    if (address(view.data) % kAlignment == 0) return 0;
    std::int64_t last = 0;
    for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
      last += (view.shape[axis] - 1) * view.strides[axis];
    }
    return (last + 1) * item_size(view.dtype);
  }

  void copy_bytes(Launcher& launcher, std::byte* from, std::byte* to, std::size_t bytes) const {
    const auto count = static_cast<std::int64_t>(bytes);
    emit_packing(builtins(), launcher, dense_view({DType::kUInt8, {count}}, from), 0, count, to);
  }

  const Call& call_;
  const std::shared_ptr<Blas> blas_;
  std::array<std::unique_ptr<Conversion>, 2> conversions_;
  Gemm gemm_;
  // The batch axes that take a call of the library for each position.
  Nest loops_;
  std::shared_ptr<const GemmPlan> plan_;
  // Set if the library can't do it, which leaves the slower kernel.
  bool declined_ = false;
  TiledJob tiled_;
};

}  // namespace

std::unique_ptr<Job> make_matmul_job(const Call& call, const Tools& tools) {
  if (kind_of(call.output.dtype) != Kind::kReal || call.inputs[0]->shape.back() == 0) {
    return std::make_unique<TiledJob>(call, tools);
  }
  return std::make_unique<LibraryJob>(call, tools);
}

}  // namespace opchain::daemon::cuda
