// Where a tensor op's result goes: its strides, and whether it can take over an input's storage.
#pragma once

#include "daemon/runtime/op.h"

namespace opchain::daemon {

// A null entry stands for a scalar.
using Views = absl::InlinedVector<const TensorView*, 4>;

// The op's inputs as they are, or as they have been planned.
Views views_of(const Op& op);

// They leave no gaps. They are row-major, except that a pointwise op follows those of its inputs
// that have its whole shape, if they agree.
Dims output_strides(const OpDef& op, const Dims& shape, const Views& inputs);

Status check_device(const Op& op, const Object& input);

// Runs the shape rule, and gives the output's view its spec and strides, though not its data. Sets
// Op::compute.
Status plan_output(Op& op, const Views& inputs);

// Whether each element of `output` would be where that of `input` is.
bool lies_over(const TensorView& output, const TensorView& input);
// Whether storage that the op holds once can become an output of so many bytes.
bool is_free_for(const Op& op, const Storage& storage, std::size_t bytes);
// Both, for an input to which the op or its fused run holds `references`.
bool can_overwrite(const Op& op, const Object& input, std::size_t references,
                   const TensorView& output);

// The condition of Fused, for a reduction of `input` in a run that reads or writes `others`.
bool keeps_its_order(const TensorView& input, const Attributes& reduction, const Views& others);

}  // namespace opchain::daemon
