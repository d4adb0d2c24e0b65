#include "opchain/indexing.h"

#include <algorithm>

#include "client/src/ops/compose.h"
#include "core/ops/indexing.h"

namespace opchain {

using namespace detail;

namespace {

const Tensor& target_of(std::string_view op, const Operand& x) {
  if (Access::tensor(x) == nullptr)
    throw invalid("{}: it changes a tensor, not a number", op).error();
  return *Access::tensor(x);
}

Tensor with_indices(std::string_view op, std::vector<Operand> operands,
                    const std::vector<Tensor>& indices, std::int64_t axis) {
  operands.insert(operands.end(), indices.begin(), indices.end());
  const Attributes attributes{.axes = Dims{axis}};
  return apply(op, operands, &attributes);
}

Tensor scattered(std::string_view op, Operand x, const std::vector<Tensor>& indices, Operand values,
                 std::int64_t axis) {
  const Tensor& target = target_of(op, x);
  return with_indices(op, {x, as_tensor(values, target.dtype(), target.device())}, indices, axis);
}

// Indices for every axis: the given ones, and each position along the others.
std::vector<Tensor> along_axis(std::string_view op, const Tensor& x, const Tensor& indices,
                               std::int64_t axis) {
  const std::size_t given = checked_axis(op, x, axis);
  const Dims& shape = spec_of(x).shape;
  if (indices.ndim() != shape.size()) {
    check(op, x, invalid("the indices have {} dimensions, not {}", indices.ndim(), shape.size()));
  }
  std::vector<Tensor> all;
  all.reserve(shape.size());
  for (std::size_t n = 0; n < shape.size(); ++n) {
    all.push_back(n == given ? indices : along(arange(shape[n], x.device()), n, shape.size()));
  }
  return all;
}

Tensor positions_from(std::string_view op, const Tensor& x, Operand start, std::int64_t size) {
  if (size < 0) check(op, x, invalid("the size {} is negative", size));
  const Tensor* const tensor = Access::tensor(start);
  if (tensor == nullptr) return arange(size, x.device()) + start;
  if (tensor->ndim() != 0 || kind_of(tensor->dtype()) != Kind::kInteger) {
    check(op, x, invalid("the start must be one integer, not {}", to_string(spec_of(*tensor))));
  }
  return arange(size, x.device()) + converted(*tensor, DType::kInt64);
}

}  // namespace

Tensor Tensor::operator[](const Index& index) const {
  return call("index", {*this}, {.index = index});
}

Tensor take(const Tensor& x, const Tensor& indices, std::optional<std::int64_t> axis) {
  return call("take", {x, indices}, {.axes = dims(axis)});
}

Tensor gather(const Tensor& x, const std::vector<Tensor>& indices, std::int64_t axis) {
  return with_indices("take", {x}, indices, axis);
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, std::int64_t axis) {
  return gather(x, along_axis("take_along_axis", x, indices, axis));
}

Tensor dynamic_slice(const Tensor& x, Operand start, std::int64_t size, std::int64_t axis) {
  return take(x, positions_from("dynamic_slice", x, start, size), axis);
}

Tensor update(Operand x, const Index& index, Operand values) {
  const Tensor& target = target_of("update", x);
  const TensorSpec& spec = spec_of(target);
  const Result<Selection> window = select(spec.shape, dense_strides(spec.shape), index);
  check("update", target, window.status());
  return call("assign", {x, as_tensor(values, spec.dtype, target.device())},
              {.shape = window->shape, .strides = window->strides, .offset = window->offset});
}

Tensor scatter(Operand x, const std::vector<Tensor>& indices, Operand values, std::int64_t axis) {
  return scattered("scatter", x, indices, values, axis);
}

Tensor scatter_add(Operand x, const std::vector<Tensor>& indices, Operand values,
                   std::int64_t axis) {
  return scattered("scatter_add", x, indices, values, axis);
}

Tensor scatter_along_axis(Operand x, const Tensor& indices, Operand values, std::int64_t axis,
                          bool add) {
  constexpr std::string_view kName = "scatter_along_axis";
  return scattered(add ? "scatter_add" : "scatter", x,
                   along_axis(kName, target_of(kName, x), indices, axis), values, 0);
}

Tensor dynamic_update_slice(Operand x, const Tensor& values, Operand start, std::int64_t axis) {
  constexpr std::string_view kName = "dynamic_update_slice";
  const Tensor& target = target_of(kName, x);
  if (values.ndim() != target.ndim()) {
    check(kName, target, invalid("the values have {} dimensions", values.ndim()));
  }
  const std::int64_t size = spec_of(values).shape[checked_axis(kName, target, axis)];
  return scatter(x, {positions_from(kName, target, start, size)}, values, axis);
}

std::vector<Tensor> nonzero(const Tensor& x) {
  if (x.ndim() == 0) check("nonzero", x, invalid("needs at least one dimension"));
  return detail::nonzero(converted(x, DType::kBool), {});
}

Tensor detail::positions(const Tensor& mask, std::optional<std::int64_t> count) {
  Tensor result = call("positions", {mask});
  if (count) Access::state(result)->describe({DType::kInt64, {*count}});
  return result;
}

std::vector<Tensor> detail::nonzero(const Tensor& mask, std::optional<std::int64_t> count) {
  const Dims& shape = spec_of(mask).shape;
  std::vector<Tensor> indices(shape.size());
  indices[0] = positions(mask, count);
  for (std::size_t axis = shape.size(); --axis > 0;) {
    const std::int64_t extent = std::max<std::int64_t>(shape[axis], 1);
    Tensor rest = floor_divide(indices[0], extent);
    indices[axis] = std::move(indices[0]) - (rest * extent);
    indices[0] = std::move(rest);
  }
  return indices;
}

}  // namespace opchain
