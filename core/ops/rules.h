// The shape rules that the registry points to. When one is called, infer() has checked the arity,
// and that only a pointwise op has scalar operands. It checks the output's size afterwards, except
// for pointwise ops, which mostly don't need it.
#pragma once

#include "core/ops/registry.h"

namespace opchain::rules {

using Rule = Status(const OpDef&, const Attributes&, InputSpecs, Inferred&);
using View = bool(const Attributes&, const TensorView& input, TensorView& output);

Rule pointwise;

Rule full, arange, linspace, eye;

Rule reshape, permute_dims, matrix_transpose, broadcast_to, expand_dims, squeeze, flip, index;
View reshaped, permuted, transposed, broadcasted, flipped, indexed;

Rule concat, take, matmul;

Rule sum, mean, extreme, arg_extreme;

}  // namespace opchain::rules
