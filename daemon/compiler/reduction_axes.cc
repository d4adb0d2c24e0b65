#include "daemon/compiler/reduction_axes.h"

#include <algorithm>
#include <cstdlib>
#include <functional>

#include "core/ops/promotion.h"

namespace opchain::daemon {

Fold fold_of(std::string_view reduction) {
  if (reduction == "sum" || reduction == "mean") return Fold::kSum;
  if (reduction == "prod") return Fold::kProduct;
  if (reduction == "min" || reduction == "all") return Fold::kMin;
  if (reduction == "max" || reduction == "any") return Fold::kMax;
  if (reduction == "argmin") return Fold::kArgMin;
  check_invariant(reduction == "argmax", "every reduction has a fold");
  return Fold::kArgMax;
}

DType accumulator_dtype(Fold fold, DType compute) {
  if (fold == Fold::kSum || fold == Fold::kProduct) {
    return kind_of(compute) == Kind::kReal ? DType::kFloat64 : DType::kInt64;
  }
  if (compute == DType::kBool) return DType::kUInt8;
  return is_half(compute) ? DType::kFloat32 : compute;
}

ReductionAxes::ReductionAxes(const TensorView& input, const AxisSet& axes, std::int64_t output_item,
                             Fold fold, const Expression& expression) {
  std::int64_t output_stride = output_item;
  for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
    if (!axes[axis]) output_stride *= input.shape[axis];
  }
  absl::InlinedVector<Axis, 4> folded_axes;
  for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
    Axis along = expression.axis(input.shape, axis, kFirstOperand);
    along.strides[0] = byte_stride(input, axis);
    if (axes[axis]) {
      folded_axes.push_back(along);
    } else {
      along.strides[1] = output_stride /= input.shape[axis];
      kept.append(along);
    }
  }
  if (!finds_position(fold)) {
    std::ranges::stable_sort(folded_axes, std::greater{},
                             [](const Axis& axis) { return std::abs(axis.strides[0]); });
  }
  for (const Axis& axis : folded_axes) folded.append(axis);
}

}  // namespace opchain::daemon
