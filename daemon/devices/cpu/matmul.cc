// matmul: tiles of the output, each summed over stretches of the inner dimension in order.
#include <mutex>

#include "core/ops/axes.h"
#include "core/ops/promotion.h"
#include "daemon/compiler/nest.h"
#include "daemon/devices/cpu/blas.h"
#include "daemon/devices/cpu/jobs.h"
#include "daemon/devices/primitives.h"

namespace opchain::daemon {
namespace {

// A library repacks its operands on every call: tiles of 512 by 512 lose 8% to that, and these 3%.
constexpr std::int64_t kTileRows = 1024;
constexpr std::int64_t kTileColumns = 512;
// A product that would be one tile is two from this many multiplications on.
constexpr std::int64_t kHalvedProducts = std::int64_t{1} << 22;
// Past so many across, tiles grow wider instead.
constexpr std::int64_t kAmpleTiles = 16;
// A thin tile is made longer, until it has this many outputs or the longest side.
constexpr std::int64_t kThinTileOutputs = std::int64_t{1} << 18;
constexpr std::int64_t kMaxTileSide = 8192;
// One row times a matrix only streams that matrix, which goes a tenth faster in long stretches.
constexpr std::int64_t kRowTileColumns = 65'536;
// A product with few outputs is also cut along its inner dimension, into parts that each read at
// least so many elements. Their sums, which are added at the end, take up to so many more.
constexpr std::int64_t kPartReads = std::int64_t{1} << 17;
constexpr std::int64_t kPartSums = std::int64_t{1} << 18;
constexpr std::int64_t kMaxParts = 64;
// A step's bounds: float32 multiplications, elements read in place, and elements converted.
constexpr std::int64_t kStepProducts = std::int64_t{1} << 30;
constexpr std::int64_t kStepReads = std::int64_t{1} << 23;
constexpr std::int64_t kStepConversions = std::int64_t{1} << 19;
// So many float32 multiplications are one unit of work.
constexpr std::int64_t kProductsPerWork = 16;

// The dtype that products are summed in. Integers wrap, so any width that is enough will do; a sum
// of bools must not wrap to 0.
DType working_dtype(DType dtype) {
  if (kind_of(dtype) == Kind::kReal) return is_half(dtype) ? DType::kFloat32 : dtype;
  return item_size(dtype) == 8 || dtype == DType::kBool ? DType::kInt64 : DType::kInt32;
}

bool same_bits(DType dtype, DType working) {
  return kind_of(dtype) == kind_of(working) && item_size(dtype) == item_size(working);
}

// The time of a multiplication, against one in float32.
std::int64_t slowdown(DType working) {
  if (kind_of(working) == Kind::kInteger) return working == DType::kInt32 ? 4 : 64;
  return working == DType::kFloat64 ? 4 : 1;
}

// The length that cuts `extent` into the fewest pieces of about `most`, evenly and on whole
// vectors.
std::int64_t cut(std::int64_t extent, std::int64_t most) {
  return std::min(extent, 16 * ceil_div(extent, 16 * ceil_div(extent, most)));
}

// One of the three matrices, at the first position of the batch.
struct Side : MatrixLayout {
  std::byte* data;
  // Among the batch's arrays, and the call's inputs.
  std::size_t operand;
  // Set if a library can't see it in place. Copies a block into scratch memory, or the output out
  // of it.
  const Kernel* convert = nullptr;

  std::byte* at(std::int64_t offset, std::int64_t row, std::int64_t column) const {
    return data + offset + (row * row_stride) + (column * column_stride);
  }
};

class MatmulJob final : public Job {
 public:
  MatmulJob(const Call& call, KernelFinder& kernels, Blas& blas)
      : call_(call),
        blas_(blas),
        working_(working_dtype(call.compute)),
        outputs_(call.output.size()),
        a_{MatrixLayout::of(*call.inputs[0], true), call.inputs[0]->data, 0},
        b_{MatrixLayout::of(*call.inputs[1], false), call.inputs[1]->data, 1} {
    read_shapes(*call.inputs[0], *call.inputs[1], call.output);
    if (n_ == 1 && m_ > 1) transpose();
    const auto converter = [&](const Side& side) {
      return use(
          kernels.find(cast_op({side.dtype, classify(side.inner_stride(), side.dtype)}, working_)));
    };
    // One row is read many times over, so it is worth closing its gaps.
    const bool in_place = m_ == 1 ? lay_out_row() : a_.lay_out(m_, k_);
    if (!in_place || !same_bits(a_.dtype, working_)) a_.convert = converter(a_);
    if (!b_.lay_out(k_, n_) || !same_bits(b_.dtype, working_)) b_.convert = converter(b_);
    if (!same_bits(c_.dtype, working_) || n_ > MatrixLayout::kMaxStride) {
      c_.convert = use(kernels.find(cast_op({working_}, c_.dtype)));
    }
    plan_tiles();
    needs_onednn_ = needs_onednn();
  }

  bool ready() const override { return Job::ready() && (!needs_onednn_ || blas_.ready()); }

  Status prepare() override {
    if (!Job::ready()) return Job::prepare();
    blas_.prepare();
    return {};
  }

  bool rebind() override {
    for (Side* const side : {&a_, &b_}) side->data = call_.inputs[side->operand]->data;
    c_.data = call_.output.data;
    return true;
  }

  Status run(const Step& step) override {
    const auto [tile, part] = divided(step.tile, parts_);
    const auto [stripe, down] = divided(tile, tiles_down_);
    const auto [stretch, across] = divided(stripe, tiles_across_);
    const std::int64_t row = down * tile_m_;
    const std::int64_t column = across * tile_n_;
    const std::int64_t inner = ((part * steps_per_tile()) + step.number) * tile_k_;
    if (inner >= k_) return {};
    const std::int64_t m = std::min(tile_m_, m_ - row);
    const std::int64_t n = std::min(tile_n_, n_ - column);
    const std::int64_t k = std::min(tile_k_, k_ - inner);

    const std::int64_t a_bytes = room(a_, m * k);
    const std::int64_t b_bytes = room(b_, k * n);
    const bool carried = steps_per_tile() > 1;
    std::byte* scratch = step.scratch.reserve(a_bytes + b_bytes + (carried ? 0 : room(c_, m * n)));
    std::byte* sums = carried ? step.carry.reserve(room(c_, m * n)) : scratch + a_bytes + b_bytes;

    const std::int64_t first = stretch * batch_per_tile_;
    const std::int64_t end = std::min(batch_.size(), first + batch_per_tile_);
    for (std::int64_t position = first; position < end; ++position) {
      const auto offset = [&](std::size_t side) { return batch_.offset(position, side); };
      const Matrix a = block(a_, a_.at(offset(a_.operand), row, inner), m, k, scratch);
      const Matrix b = block(b_, b_.at(offset(b_.operand), inner, column), k, n, scratch + a_bytes);
      std::byte* out = c_.at(offset(2), row, column);
      if (part > 0) out = part_sums(part) + (out - c_.data);
      const Matrix c = c_.convert != nullptr ? Matrix{sums, n} : Matrix{out, n_};
      if (!blas_.multiply({working_, m, n, k, a, b, c, step.number > 0})) {
        return failure(ErrorCode::kOutOfMemory, "the system refused scratch memory");
      }
      if (c_.convert != nullptr && inner + k == k_) {
        const Operand operands[] = {{sums, n * item_bytes(working_), 0}, {out, c_.row_stride, 0}};
        (*c_.convert)(operands, m, n);
      }
    }
    return {};
  }

  // The first part has written to the output, and a row of ones adds the others to that.
  void finish() override {
    if (parts_ == 1) return;
    std::int64_t ones[kMaxParts];
    const Matrix row{reinterpret_cast<std::byte*>(ones), parts_};
    fill(row.data, working_, parts_, 1);
    const std::int64_t size = outputs_;
    check_invariant(
        blas_.multiply(
            {working_, 1, size, parts_ - 1, row, {part_sums(1), size}, {c_.data, size}, true}),
        "a row's product needs no memory");
    sums_ = {};
  }

 private:
  std::byte* part_sums(std::int64_t part) {
    const std::lock_guard lock(sums_mutex_);
    const std::int64_t bytes = outputs_ * item_bytes(working_);
    return sums_.reserve((parts_ - 1) * bytes) + ((part - 1) * bytes);
  }

  void read_shapes(const TensorView& a, const TensorView& b, const TensorView& output) {
    const ProductShape shape(a.shape, b.shape);
    m_ = shape.m;
    n_ = shape.n;
    k_ = shape.k;
    c_ = {{output.dtype, n_ * item_bytes(output.dtype), item_bytes(output.dtype)}, output.data, 2};
    batch_ = shape.batch(a, b, output);
    // A batch of matrices that meet the same right side is one taller matrix.
    if (batch_.axes().empty()) return;
    const Axis last = batch_.axes().back();
    if (m_ == 1) a_.row_stride = last.strides[0];
    if (continues(last, {m_, {a_.row_stride, 0, c_.row_stride}}))
      m_ *= batch_.remove_innermost().extent;
  }

  // A matrix times a column is a row times that matrix's transpose.
  void transpose() {
    std::swap(a_, b_);
    std::swap(m_, n_);
    for (Side* const side : {&a_, &b_}) std::swap(side->row_stride, side->column_stride);
    c_.row_stride = n_ * c_.column_stride;
  }

  bool lay_out_row() {
    a_.transposed = false;
    a_.stride = k_;
    return k_ == 1 || a_.column_stride == item_bytes(a_.dtype);
  }

  std::int64_t count_parts(std::int64_t tiles) const {
    if (c_.convert != nullptr || tiles * batch_.size() >= kAmpleTiles) return 1;
    // Adding a part's sums costs about as much as a few more of its rows, or some dozens for a
    // library.
    const std::int64_t least = std::max(kPartReads / (tile_m_ + tile_n_), m_ == 1 ? 64 : kTileRows);
    return std::clamp<std::int64_t>(std::min(k_ / least, kPartSums / outputs_), 1, kMaxParts);
  }

  std::int64_t widest_tile() const {
    // Nothing is repacked for one row, so those of a transposed matrix go in small tiles.
    if (m_ == 1 && b_.transposed)
      return std::clamp<std::int64_t>(kPartReads / k_, 16, kMaxTileSide);
    if (m_ == 1 && b_.convert == nullptr) return kRowTileColumns;
    const std::int64_t usual = std::clamp(n_ / kAmpleTiles, kTileColumns, 4 * kTileColumns);
    return std::clamp(kThinTileOutputs / tile_m_, usual, kMaxTileSide);
  }

  void plan_tiles() {
    tile_m_ = cut(m_, std::clamp(kThinTileOutputs / n_, kTileRows, kMaxTileSide));
    tile_n_ = cut(n_, widest_tile());
    if (tile_m_ == m_ && tile_n_ == n_ && m_ > 1 && batch_.size() == 1 &&
        m_ * n_ * slowdown(working_) >= kHalvedProducts / std::min(k_, kTileRows)) {
      (m_ > n_ ? tile_m_ : tile_n_) = cut(std::max(m_, n_), ceil_div(std::max(m_, n_), 2));
    }
    tiles_down_ = ceil_div(m_, tile_m_);
    tiles_across_ = ceil_div(n_, tile_n_);
    const std::int64_t tiles = tiles_down_ * tiles_across_;
    const std::int64_t part = ceil_div(k_, count_parts(tiles));
    const std::int64_t products = tile_m_ * tile_n_ * slowdown(working_);
    const std::int64_t converted = (a_.convert ? tile_m_ : 0) + (b_.convert ? tile_n_ : 0);
    tile_k_ = cut(part, std::min({kStepProducts / products, kStepReads / (tile_m_ + tile_n_),
                                  kStepConversions / std::max<std::int64_t>(converted, 1)}));

    const std::int64_t steps = ceil_div(part, tile_k_);
    parts_ = ceil_div(k_, steps * tile_k_);
    const std::int64_t work = (products * tile_k_ / kProductsPerWork) +
                              ((tile_m_ + tile_n_) * tile_k_) + (8 * kRowOverhead);
    const bool whole = tiles == 1 && steps == 1 && parts_ == 1;
    batch_per_tile_ = whole ? ceil_div(kStepWork, work) : 1;
    set_plan(parts_ * tiles * ceil_div(batch_.size(), batch_per_tile_), steps,
             total_work(total_work(batch_.size(), parts_ * tiles), total_work(steps, work)));
  }

  bool needs_onednn() const {
    const Matrix a{nullptr, 0, a_.transposed}, b{nullptr, 0, b_.transposed};
    const auto uses = [&](std::int64_t m, std::int64_t n, std::int64_t k) {
      return Blas::uses_onednn({working_, m, n, k, a, b, {}, steps_per_tile() > 1});
    };
    // What is left over along each axis may go another way.
    const auto last = [](std::int64_t whole, std::int64_t piece) {
      return ((whole - 1) % piece) + 1;
    };
    return uses(tile_m_, tile_n_, tile_k_) || uses(tile_m_, last(n_, tile_n_), tile_k_) ||
           uses(tile_m_, tile_n_, last(k_, tile_k_));
  }

  // The scratch bytes for so many elements of a side.
  std::int64_t room(const Side& side, std::int64_t elements) const {
    if (side.convert == nullptr) return 0;
    return kCacheLine * ceil_div(elements * item_bytes(working_), kCacheLine);
  }

  Matrix block(const Side& side, std::byte* data, std::int64_t rows, std::int64_t columns,
               std::byte* scratch) const {
    if (side.convert == nullptr) return {data, side.stride, side.transposed};
    if (side.transposed) std::swap(rows, columns);
    const Operand operands[] = {{data, side.outer_stride(), side.inner_stride()},
                                {scratch, columns * item_bytes(working_), 0}};
    (*side.convert)(operands, rows, columns);
    return {scratch, columns, side.transposed};
  }

  // It lasts only for a job that is rebound.
  const Call& call_;
  Blas& blas_;
  const DType working_;
  const std::int64_t outputs_;
  Side a_;
  Side b_;
  Side c_ = {};
  Nest batch_;
  std::int64_t m_ = 0;
  std::int64_t n_ = 0;
  std::int64_t k_ = 0;
  std::int64_t tile_m_ = 0;
  std::int64_t tile_n_ = 0;
  std::int64_t tile_k_ = 0;
  std::int64_t tiles_down_ = 1;
  std::int64_t tiles_across_ = 1;
  std::int64_t batch_per_tile_ = 1;
  std::int64_t parts_ = 1;
  bool needs_onednn_ = false;
  // Of each part but the first, while it runs.
  std::mutex sums_mutex_;
  Buffer sums_;
};

}  // namespace

std::unique_ptr<Job> make_matmul_job(const Call& call, KernelFinder& kernels, Blas& blas) {
  if (call.inputs[0]->shape.back() == 0) return make_fill_job(call.output, 0);
  return std::make_unique<MatmulJob>(call, kernels, blas);
}

}  // namespace opchain::daemon
