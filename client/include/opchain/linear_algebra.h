// Products that sum over axes.
#pragma once

#include "opchain/operand.h"

namespace opchain {

Tensor matmul(const Tensor& a, const Tensor& b);
// Over the last `count` axes of a and the first of b, or over the given pairs.
Tensor tensordot(const Tensor& a, const Tensor& b, std::int64_t count = 2);
Tensor tensordot(const Tensor& a, const Tensor& b, const Shape& a_axes, const Shape& b_axes);
// Dot products along one axis. The others broadcast.
Tensor vecdot(const Tensor& a, const Tensor& b, std::int64_t axis = -1);

}  // namespace opchain
