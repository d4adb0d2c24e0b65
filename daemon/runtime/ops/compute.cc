// Tensor ops: infer the result, find it memory, and hand the work to the device.
#include <algorithm>

#include "daemon/runtime/ops/fusion.h"
#include "daemon/runtime/ops/launch.h"
#include "daemon/runtime/ops/session_ops.h"

namespace opchain::daemon {
namespace {

bool take_over(Op& op, const Ref<Object>& input, std::size_t references) {
  Object& output = *op.outputs[0];
  if (!can_overwrite(op, *input, references, output.value.view)) return false;
  output.hold(input->value.storage);
  ++op.session.worker().counters().in_place_ops;
  return true;
}

Activity run_kernel(Op& op) {
  Object& output = *op.outputs[0];
  const auto reuse = [&](const Ref<Object>& input) {
    return input != nullptr && take_over(op, input, std::ranges::count(op.inputs, input));
  };
  if (op.definition->kind != OpKind::kPointwise || std::ranges::none_of(op.inputs, reuse)) {
    Result<Ref<Storage>> storage = co_await Reservation(op, output.value.view.bytes());
    if (!storage.ok()) co_return storage.status();
    output.hold(std::move(*storage));
  }
  const Views inputs = views_of(op);
  const Call call{*op.definition,    op.attributes(), inputs,
                  output.value.view, op.compute,      op.abandoned};
  co_return co_await Launch(op, call);
}

Activity run_fused(Op& op, std::unique_ptr<FusedRun> run) {
  const Fused fused = run->fused();
  const Status status = co_await Launch(op, fused);
  run->end(status.ok() || op.stopped() ? status : blame(op, status));
  co_return status;
}

// For a view that its input's strides can't express.
Activity run_view_of_copy(Op& op) {
  const TensorView* const input = &op.inputs[0]->value.view;
  Result<Ref<Storage>> storage = co_await Reservation(op, input->bytes());
  if (!storage.ok()) co_return storage.status();
  const TensorView dense = dense_view(*input, (*storage)->data());
  Object& output = *op.outputs[0];
  output.share(
      {*make_view(*op.definition, op.attributes(), dense, output.value.view), *storage, op.device});
  const Call copy = conversion(op, input, dense);
  co_return co_await Launch(op, copy);
}

Activity run_view(Op& op) {
  const HeldTensor& input = op.inputs[0]->value;
  Object& output = *op.outputs[0];
  auto view = make_view(*op.definition, op.attributes(), input.view, output.value.view);
  if (!view) return run_view_of_copy(op);
  output.share({*std::move(view), input.storage, op.device});
  return Status();
}

// The output starts as the first input, or as a copy of it if something else holds that.
Activity run_update(Op& op) {
  const Views inputs = views_of(op);
  Object& output = *op.outputs[0];
  const TensorView& whole = output.value.view;
  if (!take_over(op, op.inputs[0], 1)) {
    Result<Ref<Storage>> storage = co_await Reservation(op, whole.bytes());
    if (!storage.ok()) co_return storage.status();
    output.hold(std::move(*storage));
    const Call copy = conversion(op, inputs[0], whole);
    const Status status = co_await Launch(op, copy);
    if (!status.ok()) co_return status;
  }

  const Attributes& attributes = op.attributes();
  const bool scatters = op.definition->kind == OpKind::kScatter;
  const TensorView target =
      scatters && attributes.shape.empty()
          ? whole
          : *make_view(*find_op("window"), attributes, whole, {whole.dtype, attributes.shape});
  const Call change =
      scatters ? Call{*op.definition, attributes, inputs, target, op.compute, op.abandoned}
               : conversion(op, inputs[1], target);
  co_return co_await Launch(op, change);
}

// The output's length is the sum of the input.
Activity run_positions(Op& op) {
  Result<Ref<Storage>> storage = co_await Reservation(op, sizeof(std::int64_t));
  if (!storage.ok()) co_return storage.status();
  const Views inputs = views_of(op);
  const TensorView total = dense_view({DType::kInt64, {}}, (*storage)->data());
  const Call sum{*find_op("sum"), kNoAttributes, inputs, total, total.dtype, op.abandoned};
  const Status summed = co_await Launch(op, sum);
  if (!summed.ok()) co_return summed;

  std::int64_t length = 0;
  const Read read{total, 0, 1, reinterpret_cast<std::byte*>(&length), op.abandoned};
  const Status fetched = co_await Launch(op, read);
  if (!fetched.ok()) co_return fetched;
  // The device finds the count that is to blame for a negative sum.
  const TensorSpec spec{DType::kInt64, {std::max<std::int64_t>(length, 0)}};
  if (Status status = validate(spec); !status.ok()) co_return status;
  Object& output = *op.outputs[0];
  output.describe(spec);
  storage = co_await Reservation(op, spec.bytes());
  if (!storage.ok()) co_return storage.status();
  output.place(std::move(*storage));
  const Call call{*op.definition,    kNoAttributes, inputs,
                  output.value.view, op.compute,    op.abandoned};
  co_return co_await Launch(op, call);
}

bool may_lead_a_run(const Op& op) {
  const Fusion mode = op.session.worker().fusion();
  const std::int64_t least = mode == Fusion::kAlways ? 1 : FusedRun::kMinElements;
  return op.outputs[0]->value.view.size() >= least && mode != Fusion::kOff &&
         op.fusion == Op::Fusing::kOpen && op.chain->queue.size() > 1 &&
         !can_fail(*op.definition, op.compute);
}

}  // namespace

Activity run_tensor_op(Op& op) {
  if (op.fusion == Op::Fusing::kDone) return Status();
  if (Status status = plan_output(op, views_of(op)); !status.ok()) return status;
  const OpKind kind = op.definition->kind;
  if (kind != OpKind::kPointwise || op.outputs[0]->value.view.size() >= FusedRun::kMinElements) {
    op.session.note_slow_step();
  }
  if (kind == OpKind::kPositions) return run_positions(op);

  op.outputs[0]->describe();
  if (kind == OpKind::kView) return run_view(op);
  if (kind == OpKind::kScatter || kind == OpKind::kAssign) return run_update(op);
  if (kind == OpKind::kPointwise && may_lead_a_run(op)) {
    if (auto run = FusedRun::start(op)) return run_fused(op, std::move(run));
  }
  return run_kernel(op);
}

}  // namespace opchain::daemon
