#include "core/ops/axes.h"

namespace opchain {

Result<std::size_t> resolve_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) {
    return invalid(Cause::kIndex, "axis {} is out of range for {} dimensions", axis, rank);
  }
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

Result<std::size_t> resolve_only_axis(const std::optional<Dims>& axes, std::size_t rank) {
  if (!axes || axes->size() != 1) {
    return invalid("needs exactly one axis, not {}", axes ? axes->size() : 0);
  }
  return resolve_axis(axes->front(), rank);
}

Result<AxisSet> resolve_axes(const std::optional<Dims>& axes, std::size_t rank) {
  if (!axes) return AxisSet((std::uint64_t{1} << rank) - 1);
  AxisSet set;
  for (const std::int64_t given : *axes) {
    const Result<std::size_t> axis = resolve_axis(given, rank);
    if (!axis.ok()) return axis.status();
    if (set[*axis]) return invalid("axis {} is repeated", *axis);
    set[*axis] = true;
  }
  return set;
}

Status broadcast(Dims& shape, std::span<const std::int64_t> other) {
  if (other.size() > shape.size()) shape.insert(shape.begin(), other.size() - shape.size(), 1);
  std::size_t axis = shape.size() - other.size();
  for (const std::int64_t extent : other) {
    if (shape[axis] == 1) {
      shape[axis] = extent;
    } else if (extent != 1 && extent != shape[axis]) {
      return invalid("sizes {} and {} don't broadcast in dimension {}", shape[axis], extent, axis);
    }
    ++axis;
  }
  return {};
}

}  // namespace opchain
