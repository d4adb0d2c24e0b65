// Ops that read or write elements by position.
#include <algorithm>

#include "core/ops/axes.h"
#include "core/ops/promotion.h"
#include "core/ops/rules.h"

namespace opchain {
namespace {

// The shape of `x` with the axes that `indices` address replaced by the indices' own shape.
Result<Dims> taken_shape(const TensorSpec& x, const Attributes& attributes, InputSpecs indices) {
  const std::size_t rank = x.shape.size();
  const Result<std::size_t> axis = !attributes.axes && rank == indices.size()
                                       ? std::size_t{0}
                                       : resolve_only_axis(attributes.axes, rank);
  if (!axis.ok()) return axis.status();
  if (indices.size() > rank - *axis) {
    return invalid(Cause::kIndex, "{} indices from axis {} on are too many for {} dimensions",
                   indices.size(), *axis, rank);
  }
  Dims common;
  for (const TensorSpec* index : indices) {
    if (kind_of(index->dtype) != Kind::kInteger) {
      return invalid(Cause::kDType, "indices must be integers, not {}", to_string(index->dtype));
    }
    if (const Status status = broadcast(common, index->shape); !status.ok()) {
      return invalid(Cause::kIndex, "the indices' {}", status.message());
    }
  }
  Dims shape(x.shape.begin(), x.shape.begin() + *axis);
  shape.insert(shape.end(), common.begin(), common.end());
  shape.insert(shape.end(), x.shape.begin() + *axis + indices.size(), x.shape.end());
  OPCHAIN_RETURN_IF_FAILED(validate({x.dtype, shape}));
  return shape;
}

Status check_fills(const TensorSpec& values, const Dims& target) {
  Dims shape = values.shape;
  OPCHAIN_RETURN_IF_FAILED(broadcast(shape, target));
  if (shape == target) return {};
  return invalid("values of shape {} don't fit a selection of shape {}", to_string(values.shape),
                 to_string(target));
}

// Holds for whatever slicing, permuting and reshaping make of a dense tensor.
bool visits_each_once(const Dims& shape, const Dims& strides) {
  absl::InlinedVector<std::pair<std::int64_t, std::int64_t>, 4> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) axes.emplace_back(std::abs(strides[axis]), shape[axis]);
  }
  std::ranges::sort(axes);
  std::int64_t reach = 0;
  for (const auto& [stride, extent] : axes) {
    if (stride <= reach) return false;
    reach += stride * (extent - 1);
  }
  return true;
}

Status writable_window(const OpDef& op, const Attributes& attributes, InputSpecs inputs,
                       Inferred& result) {
  OPCHAIN_RETURN_IF_FAILED(rules::window(op, attributes, inputs, result));
  if (result.output.size() == 0 || visits_each_once(attributes.shape, attributes.strides))
    return {};
  return invalid("strides {} may write an element twice", to_string(attributes.strides));
}

}  // namespace

std::size_t indexed_axis(const Attributes& attributes, std::size_t rank) {
  return attributes.axes ? *resolve_only_axis(attributes.axes, rank) : 0;
}

Dims index_shape(std::span<const TensorView* const> indices) {
  Dims shape;
  for (const TensorView* index : indices) {
    check_invariant(broadcast(shape, index->shape).ok(), "checked indices broadcast");
  }
  return shape;
}

namespace rules {

Status take(const OpDef&, const Attributes& attributes, InputSpecs inputs, Inferred& result) {
  if (inputs.size() < 2) return invalid("takes at least 2 inputs, not {}", inputs.size());
  Result<Dims> shape = taken_shape(*inputs[0], attributes, inputs.subspan(1));
  if (shape.ok()) result = {{inputs[0]->dtype, std::move(*shape)}, inputs[0]->dtype};
  return shape.status();
}

Status scatter(const OpDef& op, const Attributes& attributes, InputSpecs inputs, Inferred& result) {
  if (inputs.size() < 3) return invalid("takes at least 3 inputs, not {}", inputs.size());
  const TensorSpec& x = *inputs[0];
  if (inputs[1]->dtype != x.dtype) {
    return invalid(Cause::kDType, "the values must be {}, not {}", to_string(x.dtype),
                   to_string(inputs[1]->dtype));
  }
  TensorSpec target = x;
  if (!attributes.shape.empty()) {
    OPCHAIN_RETURN_IF_FAILED(writable_window(op, attributes, inputs, result));
    target.shape = attributes.shape;
  }
  const Result<Dims> shape = taken_shape(target, attributes, inputs.subspan(2));
  if (!shape.ok()) return shape.status();
  if (target.size() == 0 && !std::ranges::contains(*shape, 0)) {
    return invalid(Cause::kIndex, "every index is out of range for an empty axis");
  }
  result = {x, x.dtype};
  return check_fills(*inputs[1], *shape);
}

Status assign(const OpDef& op, const Attributes& attributes, InputSpecs inputs, Inferred& result) {
  OPCHAIN_RETURN_IF_FAILED(writable_window(op, attributes, inputs, result));
  result.output = *inputs[0];
  return check_fills(*inputs[1], attributes.shape);
}

Status positions(const OpDef&, const Attributes&, InputSpecs inputs, Inferred& result) {
  if (kind_of(inputs[0]->dtype) == Kind::kReal) return undefined_for(inputs[0]->dtype);
  result = {{DType::kInt64, {0}}, DType::kInt64};
  return {};
}

}  // namespace rules
}  // namespace opchain
