// The arguments that ops share.
#pragma once

#include <optional>

#include "opchain/scalar.h"
#include "opchain/tensor.h"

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

}  // namespace opchain
