#include "daemon/runtime/ops/placement.h"

#include <algorithm>
#include <numeric>

#include "daemon/runtime/worker.h"

namespace opchain::daemon {
namespace {

// Without gaps, and with the axes in the same order in memory as those of `view`.
Dims strides_like(const TensorView& view) {
  Dims order(view.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(
      order, {}, [&](std::int64_t axis) { return std::pair(std::abs(view.strides[axis]), -axis); });
  Dims strides(order.size());
  std::int64_t stride = 1;
  for (const std::int64_t axis : order) {
    strides[axis] = stride;
    stride *= view.shape[axis];
  }
  return strides;
}

bool same_layout(const Dims& shape, const Dims& a, const Dims& b) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

bool is_broadcast(const TensorView& view) {
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.strides[axis] == 0 && view.shape[axis] != 1) return true;
  }
  return false;
}

Dims pointwise_strides(const Dims& shape, const Views& inputs) {
  std::optional<Dims> agreed;
  for (const TensorView* input : inputs) {
    if (input == nullptr || input->shape != shape) continue;
    if (input->dense()) return dense_strides(shape);
    if (is_broadcast(*input)) continue;
    Dims own = strides_like(*input);
    if (agreed && !same_layout(shape, *agreed, own)) return dense_strides(shape);
    agreed = std::move(own);
  }
  return agreed ? *std::move(agreed) : dense_strides(shape);
}

}  // namespace

Views views_of(const Op& op) {
  Views views;
  for (const Ref<Object>& input : op.inputs) {
    views.push_back(input == nullptr ? nullptr : &input->value.view);
  }
  return views;
}

Status plan_output(Op& op, const Views& inputs) {
  for (const Ref<Object>& input : op.inputs) {
    if (input != nullptr && input->value.device != op.device) [[unlikely]] {
      return invalid("object {} is on device {}, not {}", input->id, input->value.device,
                     op.device);
    }
  }
  const absl::InlinedVector<const TensorSpec*, 4> specs(inputs.begin(), inputs.end());
  Inferred inferred;
  OPCHAIN_RETURN_IF_FAILED(infer(*op.definition, op.attributes(), specs, inferred));
  op.compute = inferred.compute;

  TensorView& output = op.outputs[0]->value.view;
  static_cast<TensorSpec&>(output) = std::move(inferred.output);
  const bool follows = output.shape.size() > 1 && op.definition->kind == OpKind::kPointwise &&
                       op.definition->name != "copy";
  output.strides = follows ? pointwise_strides(output.shape, inputs) : dense_strides(output.shape);
  return {};
}

bool can_overwrite(const Op& op, const Object& input, std::size_t references,
                   const TensorView& output) {
  const auto& [view, storage, device] = input.value;
  // Storage from a lookup is another session's, even when its other holders have gone.
  return input.use_count() == references && storage->use_count() == 1 &&
         &storage->account() == &op.session.account(op.device) &&
         item_size(view.dtype) == item_size(output.dtype) && storage->bytes() == output.bytes() &&
         view.shape == output.shape && same_layout(view.shape, view.strides, output.strides);
}

}  // namespace opchain::daemon
