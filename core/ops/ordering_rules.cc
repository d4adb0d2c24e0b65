// Ops that depend on the order along an axis: scans, sorts and searches.
#include "core/ops/axes.h"
#include "core/ops/rules.h"

namespace opchain::rules {

Status scan(const OpDef&, const Attributes& attributes, InputSpecs inputs, Inferred& result) {
  result = {*inputs[0], inputs[0]->dtype};
  return resolve_only_axis(attributes.axes, inputs[0]->shape.size()).status();
}

Status sort(const OpDef&, const Attributes&, InputSpecs inputs, Inferred& result) {
  result = {*inputs[0], inputs[0]->dtype};
  return resolve_axis(-1, inputs[0]->shape.size()).status();
}

Status argsort(const OpDef& op, const Attributes& attributes, InputSpecs inputs, Inferred& result) {
  OPCHAIN_RETURN_IF_FAILED(sort(op, attributes, inputs, result));
  result.output.dtype = DType::kInt64;
  return {};
}

Status searchsorted(const OpDef&, const Attributes&, InputSpecs inputs, Inferred& result) {
  const TensorSpec& sorted = *inputs[0];
  if (sorted.shape.size() != 1) return invalid("the sorted tensor must have one dimension");
  if (inputs[1]->dtype != sorted.dtype) {
    return invalid(Cause::kDType, "needs both tensors in one dtype");
  }
  result = {{DType::kInt64, inputs[1]->shape}, sorted.dtype};
  return {};
}

}  // namespace opchain::rules
