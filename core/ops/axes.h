// Axis arithmetic that shape rules and kernels share.
#pragma once

#include <bitset>
#include <optional>

#include "core/limits.h"
#include "core/tensor_view.h"

namespace opchain {

using AxisSet = std::bitset<Limits::kMaxRank>;

// Counts a negative axis from the end.
Result<std::size_t> resolve_axis(std::int64_t axis, std::size_t rank);

// The axis of an op that takes exactly one.
Result<std::size_t> resolve_only_axis(const std::optional<Dims>& axes, std::size_t rank);

// Refuses a repeated axis. No list at all means every axis.
Result<AxisSet> resolve_axes(const std::optional<Dims>& axes, std::size_t rank);

// Widens `shape` to its broadcast with `other`.
Status broadcast(Dims& shape, std::span<const std::int64_t> other);

// The stride of `view` along `axis` once it is broadcast to `rank` dimensions.
inline std::int64_t broadcast_stride(const TensorView& view, std::size_t axis, std::size_t rank) {
  const std::size_t added = rank - view.shape.size();
  return axis < added || view.shape[axis - added] == 1 ? 0 : view.strides[axis - added];
}

// `view` broadcasts to `shape`.
inline TensorView broadcast_view(const TensorView& view, const Dims& shape) {
  TensorView result{{view.dtype, shape}, {}, view.data};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    result.strides.push_back(broadcast_stride(view, axis, shape.size()));
  }
  return result;
}

}  // namespace opchain
