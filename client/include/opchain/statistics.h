// Reductions and running totals.
#pragma once

#include "opchain/operand.h"

namespace opchain {

Tensor sum(const Tensor& x, const Axes& axes = {}, bool keepdims = false,
           std::optional<DType> dtype = {});
Tensor prod(const Tensor& x, const Axes& axes = {}, bool keepdims = false,
            std::optional<DType> dtype = {});
Tensor mean(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor min(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor max(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor all(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor any(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor count_nonzero(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor argmin(const Tensor& x, std::optional<std::int64_t> axis = {}, bool keepdims = false);
Tensor argmax(const Tensor& x, std::optional<std::int64_t> axis = {}, bool keepdims = false);

// The divisor is the number of elements less `correction`. stddev is the standard's `std`.
Tensor var(const Tensor& x, const Axes& axes = {}, bool keepdims = false, double correction = 0);
Tensor stddev(const Tensor& x, const Axes& axes = {}, bool keepdims = false, double correction = 0);

// Only a vector needs no axis.
Tensor cumulative_sum(const Tensor& x, std::optional<std::int64_t> axis = {},
                      std::optional<DType> dtype = {}, bool include_initial = false);
Tensor cumulative_prod(const Tensor& x, std::optional<std::int64_t> axis = {},
                       std::optional<DType> dtype = {}, bool include_initial = false);
// The differences between neighbours, taken `n` times.
Tensor diff(const Tensor& x, std::int64_t axis = -1, std::int64_t n = 1);

}  // namespace opchain
