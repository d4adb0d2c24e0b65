// Traced numbers: scalars whose values come with each call. To the worker they are tensors of no
// dimensions, so the trace converts them to where a scalar would have been promoted.
#pragma once

#include "client/src/graph/trace.h"

namespace opchain::detail {

inline bool is_number(const Tensor& tensor) { return Access::state(tensor)->weak; }
// The same value of a trace, as a number or as a tensor.
Tensor as_number(const Tensor& traced, bool number = true);
// A scalar that promotes as the number does.
Scalar stand_in_for(const Tensor& number);
// As a tensor with that spec.
Tensor settle(const Tensor& number, const TensorSpec& spec);

// apply(), while tracing.
Tensor record(Trace& trace, std::string_view name, std::span<const Operand> operands,
              Attributes attributes);

}  // namespace opchain::detail
