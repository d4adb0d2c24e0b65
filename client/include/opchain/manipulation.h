// Ops that rearrange elements.
#pragma once

#include "opchain/operand.h"

namespace opchain {

// Views, which share their input's memory. A reshape copies if it must.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor permute_dims(const Tensor& x, const Shape& axes);
Tensor matrix_transpose(const Tensor& x);
Tensor moveaxis(const Tensor& x, const Axes& source, const Axes& destination);
Tensor broadcast_to(const Tensor& x, const Shape& shape);
std::vector<Tensor> broadcast_arrays(const std::vector<Tensor>& tensors);
Tensor expand_dims(const Tensor& x, std::int64_t axis = 0);
Tensor squeeze(const Tensor& x, const Axes& axes);
Tensor flip(const Tensor& x, const Axes& axes = {});
std::vector<Tensor> unstack(const Tensor& x, std::int64_t axis = 0);

// Without an axis, these four work on the flattened elements.
Tensor concat(const std::vector<Tensor>& tensors, std::optional<std::int64_t> axis = 0);
Tensor roll(const Tensor& x, const Shape& shifts, const Axes& axes = {});
Tensor repeat(const Tensor& x, std::int64_t count, std::optional<std::int64_t> axis = {});
// The result's shape depends on `counts`, and resolves later.
Tensor repeat(const Tensor& x, const Tensor& counts, std::optional<std::int64_t> axis = {});

Tensor stack(const std::vector<Tensor>& tensors, std::int64_t axis = 0);
Tensor tile(const Tensor& x, const Shape& counts);

// NumPy's modes. For 1 2 3 they put in front: the value, 1 1, 3 2, 2 1 and 2 3.
enum class PadMode : std::uint8_t { kConstant, kEdge, kReflect, kSymmetric, kWrap };
// `widths` has how much goes before and after each axis.
Tensor pad(const Tensor& x, const std::vector<std::pair<std::int64_t, std::int64_t>>& widths,
           PadMode mode = PadMode::kConstant, Scalar value = 0);

}  // namespace opchain
