// Reading and changing elements by position. A negative index counts from the end, and one that is
// out of range fails the op.
#pragma once

#include "opchain/operand.h"

namespace opchain {

// NumPy's x[:, ..., :, indices], with the indices at `axis`.
Tensor take(const Tensor& x, const Tensor& indices, std::optional<std::int64_t> axis = {});
// NumPy's x[:, ..., :, i, j, ...]: the tensors broadcast together, and index the axes from `axis`
// on.
Tensor gather(const Tensor& x, const std::vector<Tensor>& indices, std::int64_t axis = 0);
Tensor take_along_axis(const Tensor& x, const Tensor& indices, std::int64_t axis = -1);
// `size` elements from `start` on, which is a number or an integer tensor of no dimensions.
Tensor dynamic_slice(const Tensor& x, Operand start, std::int64_t size, std::int64_t axis = 0);

// These give x with some elements changed, namely those that the op above would read. The values
// are broadcast to that selection, and converted to the dtype of x. Given the last handle on x as
// an rvalue, they work in place, at a cost that doesn't depend on its size.
Tensor update(Operand x, const Index& index, Operand values);
// Of several values for one element, the last wins.
Tensor scatter(Operand x, const std::vector<Tensor>& indices, Operand values,
               std::int64_t axis = 0);
// The values are added, in order.
Tensor scatter_add(Operand x, const std::vector<Tensor>& indices, Operand values,
                   std::int64_t axis = 0);
Tensor scatter_along_axis(Operand x, const Tensor& indices, Operand values, std::int64_t axis = -1,
                          bool add = false);
Tensor dynamic_update_slice(Operand x, const Tensor& values, Operand start, std::int64_t axis = 0);

// The indices of the nonzero elements, one tensor for each axis. Their length resolves later.
std::vector<Tensor> nonzero(const Tensor& x);

}  // namespace opchain
