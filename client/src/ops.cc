#include <opchain/ops.h>

#include "client/src/apply.h"

namespace opchain {
namespace {

using detail::create;

Tensor call(std::string_view name, std::initializer_list<Operand> operands) {
  return detail::apply(name, {operands.begin(), operands.size()});
}

Tensor call(std::string_view name, std::initializer_list<Operand> operands,
            const Attributes& attributes) {
  return detail::apply(name, {operands.begin(), operands.size()}, &attributes);
}

Dims dims(const Shape& shape) { return {shape.begin(), shape.end()}; }

std::optional<Dims> dims(const Axes& axes) {
  return axes.values() ? std::optional(dims(*axes.values())) : std::nullopt;
}

std::optional<Dims> dims(std::optional<std::int64_t> axis) {
  return axis ? std::optional(Dims{*axis}) : std::nullopt;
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
Tensor arange(Scalar stop, const Device& device) { return arange(0, stop, 1, device); }
Tensor arange(Scalar start, Scalar stop, Scalar step, const Device& device) {
  return create("arange", {.scalars = {start, stop, step}}, device);
}
Tensor arange(Scalar start, Scalar stop, Scalar step, DType dtype, const Device& device) {
  return create("arange", {.dtype = dtype, .scalars = {start, stop, step}}, device);
}
Tensor linspace(Scalar start, Scalar stop, std::int64_t count, DType dtype, const Device& device) {
  return create("linspace", {.dtype = dtype, .shape = {count}, .scalars = {start, stop}}, device);
}
Tensor eye(std::int64_t rows, std::int64_t columns, std::int64_t diagonal, DType dtype,
           const Device& device) {
  return create("eye", {.dtype = dtype, .shape = {rows, columns}, .scalars = {diagonal}}, device);
}

Tensor add(Operand a, Operand b) { return call("add", {a, b}); }
Tensor subtract(Operand a, Operand b) { return call("subtract", {a, b}); }
Tensor multiply(Operand a, Operand b) { return call("multiply", {a, b}); }
Tensor divide(Operand a, Operand b) { return call("divide", {a, b}); }
Tensor floor_divide(Operand a, Operand b) { return call("floor_divide", {a, b}); }
Tensor remainder(Operand a, Operand b) { return call("remainder", {a, b}); }
Tensor maximum(Operand a, Operand b) { return call("maximum", {a, b}); }
Tensor minimum(Operand a, Operand b) { return call("minimum", {a, b}); }
Tensor equal(Operand a, Operand b) { return call("equal", {a, b}); }
Tensor not_equal(Operand a, Operand b) { return call("not_equal", {a, b}); }
Tensor less(Operand a, Operand b) { return call("less", {a, b}); }
Tensor less_equal(Operand a, Operand b) { return call("less_equal", {a, b}); }
Tensor greater(Operand a, Operand b) { return call("greater", {a, b}); }
Tensor greater_equal(Operand a, Operand b) { return call("greater_equal", {a, b}); }
Tensor logical_and(Operand a, Operand b) { return call("logical_and", {a, b}); }
Tensor logical_or(Operand a, Operand b) { return call("logical_or", {a, b}); }
Tensor logical_not(Operand x) { return call("logical_not", {x}); }
Tensor negative(Operand x) { return call("negative", {x}); }
Tensor abs(Operand x) { return call("abs", {x}); }
Tensor square(Operand x) { return call("square", {x}); }
Tensor exp(Operand x) { return call("exp", {x}); }
Tensor log(Operand x) { return call("log", {x}); }
Tensor sqrt(Operand x) { return call("sqrt", {x}); }
Tensor tanh(Operand x) { return call("tanh", {x}); }
Tensor clip(Operand x, Operand low, Operand high) { return call("clip", {x, low, high}); }
Tensor where(Operand condition, Operand a, Operand b) { return call("where", {condition, a, b}); }
Tensor astype(Operand x, DType dtype) { return call("astype", {x}, {.dtype = dtype}); }
Tensor copy(const Tensor& x) { return call("copy", {x}); }

Tensor Tensor::operator[](const Index& index) const {
  return call("index", {*this}, {.index = index});
}
Tensor reshape(const Tensor& x, const Shape& shape) {
  return call("reshape", {x}, {.shape = dims(shape)});
}
Tensor permute_dims(const Tensor& x, const Shape& axes) {
  return call("permute_dims", {x}, {.axes = dims(axes)});
}
Tensor matrix_transpose(const Tensor& x) { return call("matrix_transpose", {x}); }
Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  return call("broadcast_to", {x}, {.shape = dims(shape)});
}
Tensor expand_dims(const Tensor& x, std::int64_t axis) {
  return call("expand_dims", {x}, {.axes = Dims{axis}});
}
Tensor squeeze(const Tensor& x, const Axes& axes) {
  return call("squeeze", {x}, {.axes = dims(axes)});
}
Tensor flip(const Tensor& x, const Axes& axes) { return call("flip", {x}, {.axes = dims(axes)}); }

Tensor concat(const std::vector<Tensor>& tensors, std::int64_t axis) {
  const Attributes attributes{.axes = Dims{axis}};
  return detail::apply("concat", std::vector<Operand>(tensors.begin(), tensors.end()), &attributes);
}
Tensor take(const Tensor& x, const Tensor& indices, std::optional<std::int64_t> axis) {
  return call("take", {x, indices}, {.axes = dims(axis)});
}

Tensor sum(const Tensor& x, const Axes& axes, bool keepdims, std::optional<DType> dtype) {
  return call("sum", {x}, {.dtype = dtype, .axes = dims(axes), .keepdims = keepdims});
}
Tensor mean(const Tensor& x, const Axes& axes, bool keepdims) {
  return call("mean", {x}, {.axes = dims(axes), .keepdims = keepdims});
}
Tensor min(const Tensor& x, const Axes& axes, bool keepdims) {
  return call("min", {x}, {.axes = dims(axes), .keepdims = keepdims});
}
Tensor max(const Tensor& x, const Axes& axes, bool keepdims) {
  return call("max", {x}, {.axes = dims(axes), .keepdims = keepdims});
}
Tensor argmin(const Tensor& x, std::optional<std::int64_t> axis, bool keepdims) {
  return call("argmin", {x}, {.axes = dims(axis), .keepdims = keepdims});
}
Tensor argmax(const Tensor& x, std::optional<std::int64_t> axis, bool keepdims) {
  return call("argmax", {x}, {.axes = dims(axis), .keepdims = keepdims});
}

Tensor matmul(const Tensor& a, const Tensor& b) { return call("matmul", {a, b}); }

}  // namespace opchain
