#include "daemon/devices/cpu/sweep.h"

#include <algorithm>
#include <cstdlib>

#include "daemon/compiler/expression.h"
#include "daemon/devices/cpu/job.h"

namespace opchain::daemon {
namespace {

// A block of a transposed array touches one cache line per column, and uses each for several rows.
constexpr std::int64_t kTransposedColumns = 128;
// Going down such columns lane by lane is faster than a masked vector for each row.
// Before AVX-512 a mask on narrow elements is a branch for each lane, so there it takes more.
constexpr std::int64_t kFewColumns = 3, kFewNarrowColumns = 12, kManyRows = 64;

}  // namespace

Sweep::Sweep(Nest nest, Arrays arrays, KernelSpec& spec)
    : outer_(std::move(nest)), columns_(outer_.remove_innermost()), arrays_(std::move(arrays)) {
  const std::size_t inputs = spec.inputs.size();
  const auto is_strided = [&](std::size_t i) {
    return classify(columns_.strides[i], spec.inputs[i].dtype) == Stride::kOther;
  };
  std::size_t strided = 0;
  while (strided < inputs && !is_strided(strided)) ++strided;
  rows_ = outer_.remove_tightest(strided);
  const std::int64_t few = item_size(spec.nodes.back().dtype) < 4 ? kFewNarrowColumns : kFewColumns;
  const bool few_columns = strided < inputs
                               ? columns_.extent < kShortAxis && rows_.extent > columns_.extent
                               : columns_.extent <= few && rows_.extent >= kManyRows;
  if (few_columns) {
    std::swap(rows_, columns_);
  } else if (strided < inputs) {
    transposes_ =
        rows_.extent > 1 && std::abs(rows_.strides[strided]) < std::abs(columns_.strides[strided]);
  }
  classify_operands(spec, columns_, 0);
  spec.sink.stride = classify_output(columns_, arrays_.size() - 1, spec.nodes.back().dtype);
}

void Sweep::bind(const Kernel& kernel) {
  kernel_ = &kernel;
  work_ = total_work(outer_.size() * rows_.extent,
                     total_work(std::max(columns_.extent, kRowOverhead), kernel.cost()));
  block_rows_ = rows_.extent;
  block_columns_ = columns_.extent;
  blocks_ = blocks_per_tile_ = outer_.size();
  if (work_ <= kInlineWork) return;

  // A multiple of every vector width, so that only a row's last block has a tail.
  const std::int64_t budget = 64 * ceil_div(kStepWork, 64 * kernel.cost());
  // A few long rows may be interleaved in memory, so a block takes a stretch of each.
  const std::int64_t width =
      rows_.extent <= kFewNarrowColumns ? 64 * ceil_div(budget, 64 * rows_.extent) : budget;
  block_columns_ = std::min(columns_.extent, transposes_ ? kTransposedColumns : width);
  const std::int64_t row = std::max(block_columns_, kRowOverhead);
  block_rows_ = std::min(rows_.extent, ceil_div(budget, row));
  blocks_ *= ceil_div(rows_.extent, block_rows_) * ceil_div(columns_.extent, block_columns_);
  blocks_per_tile_ = std::max<std::int64_t>(budget / (block_rows_ * row), 1);
}

std::int64_t Sweep::tiles() const { return ceil_div(blocks_, blocks_per_tile_); }

Status Sweep::run(std::int64_t tile) const {
  // The divisions below would take longer than a small kernel.
  if (blocks_ == 1) return run_block(0, 0, 0);
  const std::int64_t across = ceil_div(columns_.extent, block_columns_);
  const std::int64_t down = ceil_div(rows_.extent, block_rows_);
  const std::int64_t end = std::min(blocks_, (tile + 1) * blocks_per_tile_);
  for (std::int64_t block = tile * blocks_per_tile_; block < end; ++block) {
    OPCHAIN_RETURN_IF_FAILED(run_block(block / across / down, block / across % down * block_rows_,
                                       block % across * block_columns_));
  }
  return {};
}

Status Sweep::run_block(std::int64_t outer, std::int64_t row, std::int64_t column) const {
  std::array<Operand, std::tuple_size_v<Offsets>> operands;
  for (std::size_t i = 0; i < arrays_.size(); ++i) {
    const std::int64_t offset = (outer == 0 ? 0 : outer_.offset(outer, i)) +
                                (row * rows_.strides[i]) + (column * columns_.strides[i]);
    operands[i] = {arrays_[i] + offset, rows_.strides[i], columns_.strides[i]};
  }
  const bool faulted = (*kernel_)(operands.data(), std::min(block_rows_, rows_.extent - row),
                                  std::min(block_columns_, columns_.extent - column));
  return faulted ? kernel_->spec().nodes.back().op->integer_fault() : Status();
}

}  // namespace opchain::daemon
