#include "opchain/creation.h"

#include <algorithm>

#include "client/src/ops/compose.h"

namespace opchain {

using namespace detail;

namespace {

Tensor triangle(std::string_view op, const Tensor& x, std::int64_t diagonal, bool upper) {
  if (x.ndim() < 2) check(op, x, invalid("needs at least two dimensions"));
  if (x.size() == 0) return x;
  const Shape shape = x.shape();
  const std::int64_t rows = shape.end()[-2];
  const std::int64_t first = std::clamp(diagonal, -rows, shape.back());
  // Narrow positions are compared twice as fast.
  const DType dtype = rows + shape.back() <= INT32_MAX ? DType::kInt32 : DType::kInt64;
  const Tensor edge = expand_dims(arange(first, first + rows, 1, dtype, x.device()), 1);
  const Tensor column = arange(0, shape.back(), 1, dtype, x.device());
  return where(upper ? column >= edge : column <= edge, x, false);
}

}  // namespace

Tensor full(const Shape& shape, Scalar value, const Device& device) {
  return create("full", {.shape = dims(shape), .scalars = {value}}, device);
}
Tensor full(const Shape& shape, Scalar value, DType dtype, const Device& device) {
  return create("full", {.dtype = dtype, .shape = dims(shape), .scalars = {value}}, device);
}
Tensor zeros(const Shape& shape, DType dtype, const Device& device) {
  return full(shape, false, dtype, device);
}
Tensor ones(const Shape& shape, DType dtype, const Device& device) {
  return full(shape, true, dtype, device);
}

Tensor full_like(const Tensor& x, Scalar value, std::optional<DType> dtype) {
  return full(x.shape(), value, dtype.value_or(x.dtype()), x.device());
}
Tensor zeros_like(const Tensor& x, std::optional<DType> dtype) {
  return full_like(x, false, dtype);
}
Tensor ones_like(const Tensor& x, std::optional<DType> dtype) { return full_like(x, true, dtype); }

Tensor arange(Scalar stop, const Device& device) { return arange(0, stop, 1, device); }
Tensor arange(Scalar start, Scalar stop, Scalar step, const Device& device) {
  return create("arange", {.scalars = {start, stop, step}}, device);
}
Tensor arange(Scalar start, Scalar stop, Scalar step, DType dtype, const Device& device) {
  return create("arange", {.dtype = dtype, .scalars = {start, stop, step}}, device);
}

Tensor linspace(Scalar start, Scalar stop, std::int64_t count, DType dtype, const Device& device,
                bool endpoint) {
  if (!endpoint && count > 0 && count < INT64_MAX) {
    return linspace(start, stop, count + 1, dtype, device)[Slice{.stop = count}];
  }
  return create("linspace", {.dtype = dtype, .shape = {count}, .scalars = {start, stop}}, device);
}

Tensor eye(std::int64_t rows, std::int64_t columns, std::int64_t diagonal, DType dtype,
           const Device& device) {
  return create("eye", {.dtype = dtype, .shape = {rows, columns}, .scalars = {diagonal}}, device);
}

Tensor tril(const Tensor& x, std::int64_t diagonal) { return triangle("tril", x, diagonal, false); }
Tensor triu(const Tensor& x, std::int64_t diagonal) { return triangle("triu", x, diagonal, true); }

std::vector<Tensor> meshgrid(const std::vector<Tensor>& vectors, bool cartesian) {
  std::vector<Tensor> lines;
  for (const Tensor& vector : vectors) {
    const std::size_t n = lines.size();
    const bool swaps = cartesian && vectors.size() > 1 && n < 2;
    lines.push_back(along(flattened(vector), swaps ? 1 - n : n, vectors.size()));
  }
  return broadcast_arrays(lines);
}

}  // namespace opchain
