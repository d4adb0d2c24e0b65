// Tensor ops, with the names, type promotion and results of the Python Array API standard.
// docs/ops.md has the details. An op's tensors must be on one device, where its result will be.
#pragma once

#include <opchain/scalar.h>
#include <opchain/tensor.h>

#include <optional>
#include <span>
#include <type_traits>

namespace opchain {

// An argument that is a tensor or a number. It refers to the tensor, so never store one.
//
// An op that is given the last handle on a tensor as an rvalue takes it over, and may write its
// result into that tensor's memory.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  Operand(Tensor&& tensor) : tensor_(&tensor), expiring_(&tensor) {}
  Operand(Scalar scalar) : scalar_(scalar) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number) : scalar_(number) {}

 private:
  friend detail::Access;

  const Tensor* tensor_ = nullptr;
  Tensor* expiring_ = nullptr;
  Scalar scalar_ = false;
};

// One axis, several, or by default all. A negative axis counts from the end.
class Axes {
 public:
  Axes() = default;
  Axes(std::int64_t axis) : values_(Shape{axis}) {}
  Axes(std::initializer_list<std::int64_t> axes) : values_(axes) {}
  Axes(Shape axes) : values_(std::move(axes)) {}

  const std::optional<Shape>& values() const { return values_; }

 private:
  std::optional<Shape> values_;
};

// Creation. Without a dtype, the values' kind decides: bool, int64 or float64.
Tensor full(const Shape& shape, Scalar value, const Device& device);
Tensor full(const Shape& shape, Scalar value, DType dtype, const Device& device);
Tensor zeros(const Shape& shape, DType dtype, const Device& device);
Tensor ones(const Shape& shape, DType dtype, const Device& device);
Tensor arange(Scalar stop, const Device& device);
Tensor arange(Scalar start, Scalar stop, Scalar step, const Device& device);
Tensor arange(Scalar start, Scalar stop, Scalar step, DType dtype, const Device& device);
Tensor linspace(Scalar start, Scalar stop, std::int64_t count, DType dtype, const Device& device);
Tensor eye(std::int64_t rows, std::int64_t columns, std::int64_t diagonal, DType dtype,
           const Device& device);

// Pointwise, with broadcasting.
Tensor add(Operand a, Operand b);
Tensor subtract(Operand a, Operand b);
Tensor multiply(Operand a, Operand b);
Tensor divide(Operand a, Operand b);
Tensor floor_divide(Operand a, Operand b);
Tensor remainder(Operand a, Operand b);
Tensor maximum(Operand a, Operand b);
Tensor minimum(Operand a, Operand b);
Tensor equal(Operand a, Operand b);
Tensor not_equal(Operand a, Operand b);
Tensor less(Operand a, Operand b);
Tensor less_equal(Operand a, Operand b);
Tensor greater(Operand a, Operand b);
Tensor greater_equal(Operand a, Operand b);
Tensor logical_and(Operand a, Operand b);
Tensor logical_or(Operand a, Operand b);
Tensor logical_not(Operand x);
Tensor negative(Operand x);
Tensor abs(Operand x);
Tensor square(Operand x);
Tensor exp(Operand x);
Tensor log(Operand x);
Tensor sqrt(Operand x);
Tensor tanh(Operand x);
Tensor clip(Operand x, Operand low, Operand high);
Tensor where(Operand condition, Operand a, Operand b);
Tensor astype(Operand x, DType dtype);
// A dense tensor that shares no memory with x: it lets the base of a small view go.
Tensor copy(const Tensor& x);

// Views, which share their input's memory. A reshape copies if it must.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor permute_dims(const Tensor& x, const Shape& axes);
Tensor matrix_transpose(const Tensor& x);
Tensor broadcast_to(const Tensor& x, const Shape& shape);
Tensor expand_dims(const Tensor& x, std::int64_t axis = 0);
Tensor squeeze(const Tensor& x, const Axes& axes);
Tensor flip(const Tensor& x, const Axes& axes = {});

Tensor concat(const std::vector<Tensor>& tensors, std::int64_t axis = 0);
Tensor take(const Tensor& x, const Tensor& indices, std::optional<std::int64_t> axis = {});

Tensor sum(const Tensor& x, const Axes& axes = {}, bool keepdims = false,
           std::optional<DType> dtype = {});
Tensor mean(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor min(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor max(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor argmin(const Tensor& x, std::optional<std::int64_t> axis = {}, bool keepdims = false);
Tensor argmax(const Tensor& x, std::optional<std::int64_t> axis = {}, bool keepdims = false);

Tensor matmul(const Tensor& a, const Tensor& b);

inline Tensor operator+(Operand a, Operand b) { return add(a, b); }
inline Tensor operator-(Operand a, Operand b) { return subtract(a, b); }
inline Tensor operator*(Operand a, Operand b) { return multiply(a, b); }
// True division, also of integers.
inline Tensor operator/(Operand a, Operand b) { return divide(a, b); }
inline Tensor operator%(Operand a, Operand b) { return remainder(a, b); }
inline Tensor operator-(Operand x) { return negative(x); }
inline Tensor operator==(Operand a, Operand b) { return equal(a, b); }
inline Tensor operator!=(Operand a, Operand b) { return not_equal(a, b); }
inline Tensor operator<(Operand a, Operand b) { return less(a, b); }
inline Tensor operator<=(Operand a, Operand b) { return less_equal(a, b); }
inline Tensor operator>(Operand a, Operand b) { return greater(a, b); }
inline Tensor operator>=(Operand a, Operand b) { return greater_equal(a, b); }

// `x += y` is `x = x + y`, and other handles keep the old values. If there are none, it runs in
// place.
inline Tensor& operator+=(Tensor& x, Operand y) { return x = add(std::move(x), y); }
inline Tensor& operator-=(Tensor& x, Operand y) { return x = subtract(std::move(x), y); }
inline Tensor& operator*=(Tensor& x, Operand y) { return x = multiply(std::move(x), y); }
inline Tensor& operator/=(Tensor& x, Operand y) { return x = divide(std::move(x), y); }

}  // namespace opchain
