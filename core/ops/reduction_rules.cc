// Ops that fold axes away.
#include "core/ops/axes.h"
#include "core/ops/promotion.h"
#include "core/ops/rules.h"

namespace opchain::rules {
namespace {

enum class Empty : bool { kRefused, kAllowed };

Status reduce(const TensorSpec& input, const Attributes& attributes, DType dtype, Empty empty,
              Inferred& result) {
  const Result<AxisSet> axes = resolve_axes(attributes.axes, input.shape.size());
  if (!axes.ok()) return axes.status();
  Dims shape;
  for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
    if (!axes->test(axis)) {
      shape.push_back(input.shape[axis]);
    } else if (input.shape[axis] == 0 && empty == Empty::kRefused) {
      return invalid("axis {} is empty, so there is no element to choose", axis);
    } else if (attributes.keepdims) {
      shape.push_back(1);
    }
  }
  result = {{dtype, std::move(shape)}, dtype};
  return {};
}

}  // namespace

Status sum(const OpDef&, const Attributes& attributes, InputSpecs inputs, Inferred& result) {
  const DType dtype = attributes.dtype.value_or(sum_dtype(inputs[0]->dtype));
  return reduce(*inputs[0], attributes, dtype, Empty::kAllowed, result);
}

Status truth(const OpDef&, const Attributes& attributes, InputSpecs inputs, Inferred& result) {
  return reduce(*inputs[0], attributes, DType::kBool, Empty::kAllowed, result);
}

Status mean(const OpDef&, const Attributes& attributes, InputSpecs inputs, Inferred& result) {
  const DType dtype = kind_of(inputs[0]->dtype) == Kind::kReal ? inputs[0]->dtype : DType::kFloat64;
  return reduce(*inputs[0], attributes, dtype, Empty::kAllowed, result);
}

Status extreme(const OpDef&, const Attributes& attributes, InputSpecs inputs, Inferred& result) {
  return reduce(*inputs[0], attributes, inputs[0]->dtype, Empty::kRefused, result);
}

Status arg_extreme(const OpDef& op, const Attributes& attributes, InputSpecs inputs,
                   Inferred& result) {
  if (attributes.axes) {
    OPCHAIN_RETURN_IF_FAILED(resolve_only_axis(attributes.axes, inputs[0]->shape.size()).status());
  }
  OPCHAIN_RETURN_IF_FAILED(extreme(op, attributes, inputs, result));
  result.output.dtype = DType::kInt64;
  return {};
}

}  // namespace opchain::rules
