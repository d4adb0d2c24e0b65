#include "client/src/ops/compose.h"

#include "core/ops/axes.h"

namespace opchain::detail {

std::optional<Dims> dims(const Axes& axes) {
  return axes.values() ? std::optional(dims(*axes.values())) : std::nullopt;
}

std::optional<Dims> dims(std::optional<std::int64_t> axis) {
  return axis ? std::optional(Dims{*axis}) : std::nullopt;
}

void check(std::string_view op, const Tensor& x, const Status& fault) {
  if (fault.ok()) return;
  const TensorSpec* const spec = &spec_of(x);
  throw wrong_call(op, {}, {&spec, 1}, fault);
}

std::size_t checked_axis(std::string_view op, const Tensor& x, std::int64_t axis,
                         std::optional<std::size_t> rank) {
  const Result<std::size_t> resolved = resolve_axis(axis, rank ? *rank : x.ndim());
  check(op, x, resolved.status());
  return *resolved;
}

std::int64_t reduced_count(std::string_view op, const Tensor& x, const Axes& axes) {
  const Dims& shape = spec_of(x).shape;
  const Result<AxisSet> reduced = resolve_axes(dims(axes), shape.size());
  check(op, x, reduced.status());
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    count *= (*reduced)[axis] ? shape[axis] : 1;
  return count;
}

Shape moveaxis_order(const Tensor& x, const Axes& source, const Axes& destination) {
  const Shape from = source.values().value_or(Shape());
  const Shape to = destination.values().value_or(Shape());
  if (from.size() != to.size()) {
    check("moveaxis", x, invalid("{} axes can't go to {} places", from.size(), to.size()));
  }
  const Result<AxisSet> moved = resolve_axes(dims(from), x.ndim());
  check("moveaxis", x, moved.status());
  check("moveaxis", x, resolve_axes(dims(to), x.ndim()).status());

  Shape order(x.ndim(), -1);
  for (std::size_t n = 0; n < from.size(); ++n) {
    order[*resolve_axis(to[n], x.ndim())] = *resolve_axis(from[n], x.ndim());
  }
  std::int64_t next = 0;
  for (std::int64_t& axis : order) {
    if (axis >= 0) continue;
    while ((*moved)[next]) ++next;
    axis = next++;
  }
  return order;
}

Tensor converted(Tensor x, DType dtype) {
  const TensorSpec* const spec = Access::state(x)->known_spec();
  return spec != nullptr && spec->dtype == dtype ? std::move(x) : astype(std::move(x), dtype);
}

DType float_result(const Tensor& x) {
  return kind_of(x.dtype()) == Kind::kReal ? x.dtype() : DType::kFloat64;
}

Tensor widened(const Tensor& x) {
  return converted(x, is_half(x.dtype()) ? DType::kFloat32 : float_result(x));
}

Tensor flattened(const Tensor& x) { return reshape(x, {-1}); }

Tensor sliced(const Tensor& x, std::size_t axis, const IndexEntry& entry) {
  Index index(axis, Slice{});
  index.push_back(entry);
  return x[index];
}

Tensor along(const Tensor& vector, std::size_t axis, std::size_t rank) {
  if (rank == 1) return vector;
  Index index(rank, kNewAxis);
  index[axis] = Slice{};
  return vector[index];
}

Tensor as_tensor(Operand value, DType dtype, const Device& device) {
  if (const Tensor* const tensor = Access::tensor(value)) return converted(*tensor, dtype);
  return full({}, Access::scalar(value), dtype, device);
}

}  // namespace opchain::detail
