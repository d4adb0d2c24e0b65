// What the ops of this folder are written with.
#pragma once

#include "client/src/apply.h"
#include "client/src/tensor_state.h"
#include "core/ops/promotion.h"
#include "opchain/ops.h"

namespace opchain::detail {

inline Tensor call(std::string_view name, std::initializer_list<Operand> operands) {
  return apply(name, {operands.begin(), operands.size()});
}
inline Tensor call(std::string_view name, std::initializer_list<Operand> operands,
                   const Attributes& attributes) {
  return apply(name, {operands.begin(), operands.size()}, &attributes);
}

inline Dims dims(const Shape& shape) { return {shape.begin(), shape.end()}; }
std::optional<Dims> dims(const Axes& axes);
std::optional<Dims> dims(std::optional<std::int64_t> axis);

// Throws `fault` as the op's error for this operand, if it is one.
void check(std::string_view op, const Tensor& x, const Status& fault);
// Counted from the start. It throws unless there is such an axis among `rank`, by default x's.
std::size_t checked_axis(std::string_view op, const Tensor& x, std::int64_t axis,
                         std::optional<std::size_t> rank = {});
// How many elements each result of a reduction covers.
std::int64_t reduced_count(std::string_view op, const Tensor& x, const Axes& axes);
// For permute_dims.
Shape moveaxis_order(const Tensor& x, const Axes& source, const Axes& destination);

// Without an op if x has that dtype.
Tensor converted(Tensor x, DType dtype);
// x in the float that a composition should compute in, and the dtype that it should give.
Tensor widened(const Tensor& x);
DType float_result(const Tensor& x);

Tensor flattened(const Tensor& x);
Tensor sliced(const Tensor& x, std::size_t axis, const IndexEntry& entry);
// A vector as one axis of `rank`.
Tensor along(const Tensor& vector, std::size_t axis, std::size_t rank);
// Of a mask, flat or by axis. With the count of true elements, their shapes are known at once.
Tensor positions(const Tensor& mask, std::optional<std::int64_t> count = {});
std::vector<Tensor> nonzero(const Tensor& mask, std::optional<std::int64_t> count);
// A number becomes a tensor of no dimensions.
Tensor as_tensor(Operand value, DType dtype, const Device& device);

}  // namespace opchain::detail
