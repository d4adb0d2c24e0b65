// What the ops that aren't generated mean, and how they fail, on every device.
#pragma once

#include <cstdlib>

#include "core/ops/axes.h"
#include "core/ops/promotion.h"
#include "daemon/compiler/nest.h"
#include "daemon/devices/device.h"

namespace opchain::daemon {

Status index_out_of_range(std::integral auto index, std::size_t axis, std::int64_t extent) {
  return failure(ErrorCode::kFailed, Cause::kIndex,
                 "index {} is out of range for axis {} of size {}", index, axis, extent);
}

inline Status bad_counts() {
  return failure(ErrorCode::kFailed, "a count is negative, or their sum is too large");
}

// What a scatter's values are broadcast to.
inline Dims selection_shape(const Call& scatter) {
  const std::span indices = scatter.inputs.subspan(2);
  const Dims common = index_shape(indices);
  Dims shape = scatter.output.shape;
  const auto first = shape.begin() + indexed_axis(scatter.attributes, shape.size());
  shape.insert(shape.erase(first, first + indices.size()), common.begin(), common.end());
  return shape;
}

// Whether an arange is computed in integers, which wrap. Otherwise it is a Progression.
inline bool counts_in_integers(const Call& arange) {
  return arange.compute == DType::kInt64 && kind_of(arange.output.dtype) == Kind::kInteger;
}

// The elements of an arange or a linspace, before they are converted to its dtype.
struct Progression {
  double start;
  double step;
  // One end is exactly what was asked for.
  std::int64_t pinned_at;
  double pinned_value;
  bool floors;

  static Progression of(const Call& call) {
    const auto& scalars = call.attributes.scalars;
    const auto start = convert<double>(scalars[0]);
    if (call.op.name == "arange") {
      // As in NumPy, the step is the distance between the first two values once they are rounded.
      return {start, (start + convert<double>(scalars[2])) - start, 0, start, false};
    }
    const auto stop = convert<double>(scalars[1]);
    const std::int64_t last = std::max<std::int64_t>(call.output.size() - 1, 1);
    return {start, (stop - start) / static_cast<double>(last), last, stop,
            kind_of(call.output.dtype) == Kind::kInteger};
  }

  double operator()(std::int64_t i) const {
    const double value = i == pinned_at ? pinned_value : start + (static_cast<double>(i) * step);
    return floors ? std::floor(value) : value;
  }
};

// Brought so near to the matrix that no arithmetic on it overflows.
inline std::int64_t diagonal_of(const Call& eye) {
  return std::clamp(convert<std::int64_t>(eye.attributes.scalars[0]), -eye.output.shape[0],
                    eye.output.shape[1]);
}

// An (m, k) matrix times a (k, n) one, at each position of the output's first axes.
struct ProductShape {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  std::size_t batch_rank;

  ProductShape(const Dims& a, const Dims& b)
      : m(a.size() > 1 ? a[a.size() - 2] : 1),
        n(b.size() > 1 ? b.back() : 1),
        k(a.back()),
        batch_rank(std::max<std::size_t>({a.size(), b.size(), 2}) - 2) {}

  // In bytes.
  std::int64_t batch_stride(const TensorView& operand, std::size_t axis) const {
    return broadcast_stride(operand, axis, batch_rank + 2) * item_bytes(operand.dtype);
  }

  // Its arrays are these three.
  Nest batch(const TensorView& a, const TensorView& b, const TensorView& output) const {
    Nest nest;
    for (std::size_t axis = 0; axis < batch_rank; ++axis) {
      nest.append({output.shape[axis],
                   {batch_stride(a, axis), batch_stride(b, axis), byte_stride(output, axis)}});
    }
    return nest;
  }
};

// One matrix of a product.
struct MatrixLayout {
  // BLAS libraries take 32-bit strides.
  static constexpr std::int64_t kMaxStride = INT32_MAX;

  DType dtype;
  std::int64_t row_stride;  // In bytes.
  std::int64_t column_stride;

  // How a library sees it: so many elements between rows, or between columns if it is transposed.
  bool transposed = false;
  std::int64_t stride = 0;

  // A vector is a row on the left, and a column on the right.
  static MatrixLayout of(const TensorView& operand, bool left) {
    const std::size_t rank = operand.shape.size();
    const std::int64_t last = byte_stride(operand, rank - 1);
    if (rank > 1) return {operand.dtype, byte_stride(operand, rank - 2), last};
    return {operand.dtype, left ? 0 : last, left ? last : 0};
  }

  std::int64_t outer_stride() const { return transposed ? column_stride : row_stride; }
  std::int64_t inner_stride() const { return transposed ? row_stride : column_stride; }

  // Chooses `transposed` and `stride`. False if a library can't see the matrix in place.
  bool lay_out(std::int64_t rows, std::int64_t columns) {
    const std::int64_t item = item_bytes(dtype);
    if (rows == 1 || columns == 1) {
      transposed = rows == 1 ? columns > 1 && column_stride != item : row_stride == item;
    } else {
      transposed = column_stride != item && std::abs(row_stride) < std::abs(column_stride);
    }
    const std::int64_t inner = transposed ? rows : columns;
    const std::int64_t outer = transposed ? columns : rows;
    stride = outer == 1 ? inner : outer_stride() / item;
    return (inner == 1 || inner_stride() == item) && stride >= inner && stride <= kMaxStride;
  }
};

}  // namespace opchain::daemon
