// Where a tensor op's result goes: its strides, and whether it can take over an input's storage.
#pragma once

#include "daemon/runtime/op.h"

namespace opchain::daemon {

// A null entry stands for a scalar.
using Views = absl::InlinedVector<const TensorView*, 4>;

// The op's inputs as they are, or as they have been planned.
Views views_of(const Op& op);

// Runs the shape rule, and gives the output's view its spec and strides, though not its data. The
// strides leave no gaps. They are row-major, except that a pointwise op follows those of its inputs
// that have its whole shape, if they agree. Sets Op::compute.
Status plan_output(Op& op, const Views& inputs);

// Whether `output` can be written over `input`, to which the op or its fused run holds
// `references`.
bool can_overwrite(const Op& op, const Object& input, std::size_t references,
                   const TensorView& output);

}  // namespace opchain::daemon
