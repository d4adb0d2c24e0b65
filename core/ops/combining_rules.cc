// Ops that combine tensors by position: concat and matmul.
#include <algorithm>

#include "core/ops/axes.h"
#include "core/ops/promotion.h"
#include "core/ops/rules.h"

namespace opchain::rules {

Status concat(const OpDef&, const Attributes& attributes, InputSpecs inputs, Inferred& result) {
  Dims shape = inputs[0]->shape;
  const Result<std::size_t> along = resolve_only_axis(attributes.axes, shape.size());
  if (!along.ok()) return along.status();
  shape[*along] = 0;
  Promotion promotion;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Dims& part = inputs[i]->shape;
    if (part.size() != shape.size()) {
      return invalid("input {} has {} dimensions, not {}", i, part.size(), shape.size());
    }
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (axis != *along && part[axis] != shape[axis]) {
        return invalid("input {} has size {} in dimension {}, not {}", i, part[axis], axis,
                       shape[axis]);
      }
    }
    if (__builtin_add_overflow(shape[*along], part[*along], &shape[*along])) {
      return invalid("the result is too large");
    }
    promotion.add(inputs[i]->dtype);
  }
  result = {{promotion.result(), std::move(shape)}, promotion.result()};
  return {};
}

Status matmul(const OpDef&, const Attributes&, InputSpecs inputs, Inferred& result) {
  const std::span<const std::int64_t> a = inputs[0]->shape;
  const std::span<const std::int64_t> b = inputs[1]->shape;
  if (a.empty() || b.empty()) return invalid("needs at least one dimension on each side");
  const auto batch = [](std::span<const std::int64_t> shape) {
    return shape.first(std::max<std::size_t>(shape.size(), 2) - 2);
  };
  if (const std::int64_t inner = b[batch(b).size()]; a.back() != inner) {
    return invalid("the inner sizes {} and {} differ", a.back(), inner);
  }
  Dims shape(batch(a).begin(), batch(a).end());
  OPCHAIN_RETURN_IF_FAILED(broadcast(shape, batch(b)));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  result.compute = promote(inputs[0]->dtype, inputs[1]->dtype);
  result.output = {result.compute, std::move(shape)};
  return {};
}

}  // namespace opchain::rules
