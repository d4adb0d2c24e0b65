#include "opchain/linear_algebra.h"

#include <numeric>

#include "client/src/ops/compose.h"

namespace opchain {

using namespace detail;

namespace {

Shape axis_range(std::int64_t first, std::int64_t count) {
  Shape axes(count);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

void check_summed_sizes(std::string_view op, const Tensor& a, std::int64_t a_axis, const Tensor& b,
                        std::int64_t b_axis) {
  const std::int64_t left = spec_of(a).shape[checked_axis(op, a, a_axis)];
  const std::int64_t right = spec_of(b).shape[checked_axis(op, b, b_axis)];
  if (left == right) return;
  const TensorSpec* const specs[] = {&spec_of(a), &spec_of(b)};
  throw wrong_call(
      op, {}, specs,
      invalid("sizes {} and {} of axes {} and {} differ", left, right, a_axis, b_axis));
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) { return call("matmul", {a, b}); }

Tensor tensordot(const Tensor& a, const Tensor& b, std::int64_t count) {
  if (count < 0 || std::cmp_greater(count, a.ndim())) {
    check("tensordot", a, invalid("can't sum over {} axes", count));
  }
  return tensordot(a, b, axis_range(-count, count), axis_range(0, count));
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Shape& a_axes, const Shape& b_axes) {
  const std::int64_t count = std::ssize(a_axes);
  if (a_axes.size() != b_axes.size()) {
    check("tensordot", a, invalid("{} axes can't be paired with {}", count, b_axes.size()));
  }
  for (std::int64_t n = 0; n < count; ++n) {
    check_summed_sizes("tensordot", a, a_axes[n], b, b_axes[n]);
  }
  const std::int64_t inner = reduced_count("tensordot", a, a_axes);
  const Tensor left = moveaxis(a, a_axes, axis_range(-count, count));
  const Tensor right = moveaxis(b, b_axes, axis_range(0, count));
  const TensorSpec rows{{}, {spec_of(left).shape.begin(), spec_of(left).shape.end() - count}};
  const TensorSpec columns{{}, {spec_of(right).shape.begin() + count, spec_of(right).shape.end()}};
  Shape shape(rows.shape.begin(), rows.shape.end());
  shape.insert(shape.end(), columns.shape.begin(), columns.shape.end());
  return reshape(
      matmul(reshape(left, {rows.size(), inner}), reshape(right, {inner, columns.size()})), shape);
}

Tensor vecdot(const Tensor& a, const Tensor& b, std::int64_t axis) {
  check_summed_sizes("vecdot", a, axis, b, axis);
  const DType dtype = promote(a.dtype(), b.dtype());
  const DType working = is_half(dtype) ? DType::kFloat32 : dtype;
  const Tensor left = moveaxis(a, axis, -1);
  const Tensor right = moveaxis(b, axis, -1);
  return converted(sum(converted(left, working) * right, -1, false, working), dtype);
}

}  // namespace opchain
