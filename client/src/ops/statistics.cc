#include "opchain/statistics.h"

#include <algorithm>

#include "client/src/ops/compose.h"

namespace opchain {

using namespace detail;

namespace {

Tensor reduce(std::string_view op, const Tensor& x, std::optional<Dims> axes, bool keepdims,
              std::optional<DType> dtype = {}) {
  return call(op, {x}, {.dtype = dtype, .axes = std::move(axes), .keepdims = keepdims});
}

// In the dtype of widened().
Tensor variance(std::string_view op, const Tensor& x, const Axes& axes, bool keepdims,
                double correction) {
  const double divisor =
      std::max(static_cast<double>(reduced_count(op, x, axes)) - correction, 0.0);
  const Tensor centre = mean(widened(x), axes, true);
  return sum(square(x - centre), axes, keepdims) / divisor;
}

Tensor accumulate(std::string_view op, const Tensor& x, std::optional<std::int64_t> axis,
                  std::optional<DType> dtype, std::optional<Scalar> initial) {
  if (x.ndim() == 0) return accumulate(op, flattened(x), axis, dtype, initial);
  if (!axis && x.ndim() > 1) check(op, x, invalid("needs an axis"));
  const std::size_t along = checked_axis(op, x, axis.value_or(0));
  const DType result = dtype.value_or(sum_dtype(x.dtype()));
  Tensor totals = call(op, {converted(x, result)}, {.axes = Dims(1, along)});
  if (!initial) return totals;
  Shape shape = x.shape();
  shape[along] = 1;
  return concat({full(shape, *initial, result, x.device()), totals}, along);
}

}  // namespace

Tensor sum(const Tensor& x, const Axes& axes, bool keepdims, std::optional<DType> dtype) {
  return reduce("sum", x, dims(axes), keepdims, dtype);
}
Tensor prod(const Tensor& x, const Axes& axes, bool keepdims, std::optional<DType> dtype) {
  return reduce("prod", x, dims(axes), keepdims, dtype);
}
Tensor mean(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce("mean", x, dims(axes), keepdims);
}
Tensor min(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce("min", x, dims(axes), keepdims);
}
Tensor max(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce("max", x, dims(axes), keepdims);
}
Tensor all(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce("all", x, dims(axes), keepdims);
}
Tensor any(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce("any", x, dims(axes), keepdims);
}
Tensor argmin(const Tensor& x, std::optional<std::int64_t> axis, bool keepdims) {
  return reduce("argmin", x, dims(axis), keepdims);
}
Tensor argmax(const Tensor& x, std::optional<std::int64_t> axis, bool keepdims) {
  return reduce("argmax", x, dims(axis), keepdims);
}

Tensor count_nonzero(const Tensor& x, const Axes& axes, bool keepdims) {
  return sum(converted(x, DType::kBool), axes, keepdims);
}

Tensor var(const Tensor& x, const Axes& axes, bool keepdims, double correction) {
  return converted(variance("var", x, axes, keepdims, correction), float_result(x));
}
Tensor stddev(const Tensor& x, const Axes& axes, bool keepdims, double correction) {
  return converted(sqrt(variance("std", x, axes, keepdims, correction)), float_result(x));
}

Tensor cumulative_sum(const Tensor& x, std::optional<std::int64_t> axis, std::optional<DType> dtype,
                      bool include_initial) {
  return accumulate("cumulative_sum", x, axis, dtype,
                    include_initial ? std::optional<Scalar>(0) : std::nullopt);
}
Tensor cumulative_prod(const Tensor& x, std::optional<std::int64_t> axis,
                       std::optional<DType> dtype, bool include_initial) {
  return accumulate("cumulative_prod", x, axis, dtype,
                    include_initial ? std::optional<Scalar>(1) : std::nullopt);
}

Tensor diff(const Tensor& x, std::int64_t axis, std::int64_t n) {
  const std::size_t along = checked_axis("diff", x, axis);
  if (n < 0) check("diff", x, invalid("the order {} is negative", n));
  if (n >= spec_of(x).shape[along]) return sliced(x, along, Slice{0, 0});
  Tensor result = x;
  for (; n > 0; --n) {
    const Tensor later = sliced(result, along, Slice{.start = 1});
    const Tensor earlier = sliced(result, along, Slice{.stop = -1});
    result = x.dtype() == DType::kBool ? later != earlier : later - earlier;
  }
  return result;
}

}  // namespace opchain
