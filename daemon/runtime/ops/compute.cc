// Tensor ops: infer the result, find it memory, and hand the work to the device.
#include <algorithm>

#include "daemon/runtime/ops/session_ops.h"
#include "daemon/runtime/worker.h"

namespace opchain::daemon {
namespace {

// An input's storage, if nothing but this op can reach it and it is laid out like the output.
Ref<Storage> reusable_storage(const Op& op, const TensorSpec& output) {
  for (const Ref<Object>& input : op.inputs) {
    if (input == nullptr || input->use_count() != std::ranges::count(op.inputs, input)) continue;
    const auto& [view, storage, device] = input->value;
    // Storage from a lookup is another session's, even when its other holders have gone.
    if (storage->use_count() == 1 && &storage->account() == &op.session.account(op.device) &&
        item_size(view.dtype) == item_size(output.dtype) && view.shape == output.shape &&
        storage->bytes() == output.bytes() && view.dense()) {
      return storage;
    }
  }
  return nullptr;
}

Stream& stream_for(const Op& op) {
  auto& streams = op.chain->streams;
  if (streams.size() <= op.device) streams.resize(op.device + 1);
  if (streams[op.device] == nullptr) {
    streams[op.device] = op.session.worker().places()[op.device].device->make_stream();
  }
  return *streams[op.device];
}

}  // namespace

Activity run_tensor_op(Op& op) {
  absl::InlinedVector<const TensorView*, 4> views;
  absl::InlinedVector<const TensorSpec*, 4> specs;
  for (const Ref<Object>& input : op.inputs) {
    if (input != nullptr && input->value.device != op.device) {
      co_return invalid("object {} is on device {}, not {}", input->id, input->value.device,
                        op.device);
    }
    views.push_back(input == nullptr ? nullptr : &input->value.view);
    specs.push_back(views.back());
  }

  const Attributes& attributes = op.attributes();
  const OpDef* kernel = op.definition;
  Inferred inferred;
  if (Status status = infer(*kernel, attributes, specs, inferred); !status.ok()) co_return status;
  Object& output = *op.outputs[0];
  output.describe(inferred.output);

  const bool is_view = kernel->kind == OpKind::kView;
  if (is_view) {
    if (auto view = make_view(*kernel, attributes, *views[0], inferred.output)) {
      output.share({*std::move(view), op.inputs[0]->value.storage, op.device});
      co_return Status();
    }
    // Only a reshape can't always be a view, and a dense copy has every shape.
    kernel = find_op("copy");
    inferred.compute = inferred.output.dtype;
  }

  if (op.definition->kind == OpKind::kPointwise) {
    if (Ref<Storage> storage = reusable_storage(op, inferred.output)) {
      output.place(std::move(storage));
      ++op.session.worker().counters().in_place_ops;
    }
  }
  if (output.value.storage == nullptr) {
    Result<Ref<Storage>> storage = co_await Reservation(op, inferred.output.bytes());
    if (!storage.ok()) co_return storage.status();
    output.place(std::move(*storage));
  }

  std::optional<TensorView> copy;
  if (is_view) copy = dense_view(*views[0], output.value.view.data);
  const TensorView& target = copy ? *copy : output.value.view;
  const Call call{*kernel, attributes, views, target, inferred.compute, op.abandoned};
  Completion completion(op);
  if (std::optional<Status> status = stream_for(op).enqueue(call, completion)) {
    co_return *std::move(status);
  }
  co_await completion.wait(Wait::kDevice);
  co_return completion.status();
}

}  // namespace opchain::daemon
