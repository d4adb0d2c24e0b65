// What a reduction folds, in which dtype and along which axes, on any device.
#pragma once

#include "core/ops/axes.h"
#include "daemon/compiler/expression.h"

namespace opchain::daemon {

Fold fold_of(std::string_view reduction);

// Every float is summed in float64, which keeps up with memory and needs no compensation.
DType accumulator_dtype(Fold fold, DType compute);

// Array 0 of each axis is the input, and array 1 the output. Those that a kernel reads or writes on
// the way follow, and have no say in how axes are ordered and merged.
struct ReductionAxes {
  static constexpr std::size_t kFirstOperand = 2;

  // The input need have no data, if `expression` computes it. If it is empty, so is `folded`'s
  // size. The output isn't, and its neighbouring elements are `output_item` apart.
  ReductionAxes(const TensorView& input, const AxisSet& axes, std::int64_t output_item, Fold fold,
                const Expression& expression);

  Nest kept;
  // In row-major order if the fold finds positions, and otherwise in the order of memory.
  Nest folded;
};

}  // namespace opchain::daemon
