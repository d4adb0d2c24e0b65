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

Rule reshape, permute_dims, matrix_transpose, broadcast_to, expand_dims, squeeze, flip, index,
    window;
View reshaped, permuted, transposed, broadcasted, flipped, indexed, windowed;

Rule concat, matmul;
Rule take, scatter, assign, positions;
Rule scan, sort, argsort, searchsorted;

Rule sum, mean, extreme, arg_extreme, truth;

inline Status undefined_for(DType dtype) {
  return invalid(Cause::kDType, "is not defined for {}", to_string(dtype));
}

}  // namespace opchain::rules
