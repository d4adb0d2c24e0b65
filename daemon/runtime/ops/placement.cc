#include "daemon/runtime/ops/placement.h"

#include <algorithm>
#include <numeric>

#include "core/ops/axes.h"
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

Dims output_strides(const OpDef& op, const Dims& shape, const Views& inputs) {
  const bool follows = shape.size() > 1 && op.kind == OpKind::kPointwise && op.name != "copy";
  return follows ? pointwise_strides(shape, inputs) : dense_strides(shape);
}

Status check_device(const Op& op, const Object& input) {
  if (input.value.device == op.device) [[likely]] {
    return {};
  }
  return invalid("object {} is on device {}, not {}", input.id, input.value.device, op.device);
}

Status plan_output(Op& op, const Views& inputs) {
  for (const Ref<Object>& input : op.inputs) {
    if (input != nullptr) OPCHAIN_RETURN_IF_FAILED(check_device(op, *input));
  }
  const absl::InlinedVector<const TensorSpec*, 4> specs(inputs.begin(), inputs.end());
  Inferred inferred;
  OPCHAIN_RETURN_IF_FAILED(infer(*op.definition, op.attributes(), specs, inferred));
  op.compute = inferred.compute;

  TensorView& output = op.outputs[0]->value.view;
  static_cast<TensorSpec&>(output) = std::move(inferred.output);
  output.strides = output_strides(*op.definition, output.shape, inputs);
  return {};
}

bool lies_over(const TensorView& output, const TensorView& input) {
  return item_size(input.dtype) == item_size(output.dtype) && input.shape == output.shape &&
         same_layout(input.shape, input.strides, output.strides);
}

bool is_free_for(const Op& op, const Storage& storage, std::size_t bytes) {
  // Storage from a lookup is another session's, even when its other holders have gone.
  return storage.use_count() == 1 + storage.downloads &&
         &storage.account() == &op.session.account(op.device) && storage.bytes() == bytes;
}

bool can_overwrite(const Op& op, const Object& input, std::size_t references,
                   const TensorView& output) {
  return input.use_count() == references && is_free_for(op, *input.value.storage, output.bytes()) &&
         lies_over(output, input.value.view);
}

bool keeps_its_order(const TensorView& input, const Attributes& reduction, const Views& others) {
  const Dims& shape = input.shape;
  const AxisSet reduced = *resolve_axes(reduction.axes, shape.size());
  for (std::size_t outer = 0; outer < shape.size(); ++outer) {
    for (std::size_t inner = 0; inner < shape.size(); ++inner) {
      // Whether axis `outer` carries on where `inner` ends.
      const auto joined = [&](const TensorView* view) {
        return broadcast_stride(*view, outer, shape.size()) ==
               broadcast_stride(*view, inner, shape.size()) * shape[inner];
      };
      if (shape[outer] > 1 && shape[inner] > 1 && reduced[outer] == reduced[inner] &&
          joined(&input) && !std::ranges::all_of(others, joined)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace opchain::daemon
