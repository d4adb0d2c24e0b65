// New tensors. Without a dtype, the values' kind decides: bool, int64 or float64.
#pragma once

#include "opchain/operand.h"

namespace opchain {

Tensor full(const Shape& shape, Scalar value, const Device& device);
Tensor full(const Shape& shape, Scalar value, DType dtype, const Device& device);
Tensor zeros(const Shape& shape, DType dtype, const Device& device);
Tensor ones(const Shape& shape, DType dtype, const Device& device);

// With the shape and device of x, and by default its dtype.
Tensor full_like(const Tensor& x, Scalar value, std::optional<DType> dtype = {});
Tensor zeros_like(const Tensor& x, std::optional<DType> dtype = {});
Tensor ones_like(const Tensor& x, std::optional<DType> dtype = {});

Tensor arange(Scalar stop, const Device& device);
Tensor arange(Scalar start, Scalar stop, Scalar step, const Device& device);
Tensor arange(Scalar start, Scalar stop, Scalar step, DType dtype, const Device& device);
Tensor linspace(Scalar start, Scalar stop, std::int64_t count, DType dtype, const Device& device,
                bool endpoint = true);
Tensor eye(std::int64_t rows, std::int64_t columns, std::int64_t diagonal, DType dtype,
           const Device& device);

// Each matrix of x with zeros above, or below, a diagonal.
Tensor tril(const Tensor& x, std::int64_t diagonal = 0);
Tensor triu(const Tensor& x, std::int64_t diagonal = 0);

// Each vector, broadcast along its own axis of a grid. If `cartesian`, the first two axes swap.
std::vector<Tensor> meshgrid(const std::vector<Tensor>& vectors, bool cartesian = true);

}  // namespace opchain
