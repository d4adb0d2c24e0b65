#include "daemon/runtime/graph/step_builder.h"

#include <algorithm>

namespace opchain::daemon {
namespace {

using Kind = PlanStep::Kind;

constexpr std::int64_t kElementsPerWeight = 64;

// A view op's result, and how many bytes it lies from its input.
std::optional<std::pair<TensorView, std::int64_t>> locate_view(const OpDef& op,
                                                               const Attributes& attributes,
                                                               TensorView input,
                                                               const TensorSpec& output) {
  input.data = imaginary_origin();
  std::optional<TensorView> view = make_view(op, attributes, input, output);
  if (!view) return std::nullopt;
  const std::int64_t offset = std::exchange(view->data, nullptr) - input.data;
  return std::pair(*std::move(view), offset);
}

bool has(const Slots& slots, const Slot* slot) { return std::ranges::contains(slots, slot); }

void weigh(PlanStep& step) {
  step.is_empty = step.calls.back().output.size() == 0;
  for (const Slots* slots : {&step.reads, &step.writes}) {
    for (const Slot* slot : *slots) {
      step.weight = std::max(step.weight, slot->view.size() / kElementsPerWeight);
    }
  }
}

}  // namespace

Slot* StepBuilder::add_slot(const TensorSpec& spec, Dims strides) {
  return &plan_.slots.emplace_back(Slot{{spec, std::move(strides)}});
}

Slot* StepBuilder::add_output_slot(const GraphNode& node, const Slots& inputs,
                                   const TensorSpec& spec) {
  if (node.op == nullptr) return add_dense_slot(spec);
  if (node.op->kind != OpKind::kView) {
    return add_slot(spec, output_strides(*node.op, spec.shape, views_of(inputs)));
  }
  const TensorView& input = inputs[0]->view;
  auto view = locate_view(*node.op, node.attributes, input, spec);
  if (!view) view = locate_view(*node.op, node.attributes, dense_view(input, nullptr), spec);
  return add_slot(spec, view->first.strides);
}

void StepBuilder::drop(const Slots& slots) {
  if (plan_.steps.empty()) add({Kind::kMove});
  Slots& drops = plan_.steps.back().drops;
  drops.insert(drops.end(), slots.begin(), slots.end());
}

Call StepBuilder::make_call(const OpDef& op, const Attributes& attributes, const Slots& inputs,
                            const TensorView& output, DType compute) {
  return {op,     attributes, plan_.operands.emplace_back(views_of(inputs)),
          output, compute,    plan_.abandoned};
}

Call StepBuilder::make_conversion(Slot* input, const TensorView& output) {
  return make_call(*find_op("astype"), kNoAttributes, {input}, output, output.dtype);
}

void StepBuilder::add_tensor_ops(std::span<const Placed> members, const Slots& dying) {
  const OpKind kind = members[0].node->op->kind;
  if (members.size() > 1) return add_fused(members, dying);
  if (kind == OpKind::kView) return add_view(members[0]);
  if (kind == OpKind::kScatter || kind == OpKind::kAssign) return add_update(members[0], dying);
  add_kernel(members, dying);
}

PlanStep& StepBuilder::add_kernel(std::span<const Placed> members, const Slots& dying) {
  PlanStep& step = add({Kind::kCompute, members.back().node, members.back().graph});
  Slots made;
  for (const Placed& member : members) {
    const GraphNode& node = *member.node;
    Slot* const output = made.emplace_back(member.outputs[0]);
    step.calls.push_back(
        make_call(*node.op, node.attributes, member.inputs, output->view, node.compute));
    for (Slot* const input : member.inputs) {
      if (input != nullptr && !has(made, input)) step.reads.push_back(input);
    }
    if (member.stored) step.writes.push_back(output);
  }
  for (const Placed& member : members) {
    if (!member.stored || member.node->op->kind != OpKind::kPointwise) continue;
    for (Slot* const input : step.reads) {
      if (has(dying, input) && lies_over(member.outputs[0]->view, input->view)) {
        step.donations.emplace_back(member.outputs[0], input);
      }
    }
  }
  weigh(step);
  return step;
}

// The empty step at the end is where both ways meet.
void StepBuilder::add_fused(std::span<const Placed> members, const Slots& dying) {
  add_kernel(members, dying).fallbacks = members.size();
  Slots temporaries;
  for (Placed member : members) {
    if (!std::exchange(member.stored, true)) temporaries.push_back(member.outputs[0]);
    add_kernel({&member, 1}, {});
  }
  drop(temporaries);
  add({Kind::kMove});
}

PlanStep& StepBuilder::add_copy(const Placed& blamed, Slot* input, Slot* output) {
  PlanStep& step = add({Kind::kCompute, blamed.node, blamed.graph, {input}, {output}});
  step.calls.push_back(make_conversion(input, output->view));
  step.only_copies = true;
  weigh(step);
  return step;
}

void StepBuilder::add_view(const Placed& placed) {
  const GraphNode& node = *placed.node;
  Slot* input = placed.inputs[0];
  const auto locate = [&] {
    return locate_view(*node.op, node.attributes, input->view, placed.outputs[0]->view);
  };
  Slots temporaries;
  if (!locate()) {
    input = temporaries.emplace_back(add_dense_slot(input->view));
    add_copy(placed, placed.inputs[0], input);
  }
  add({Kind::kView, &node, placed.graph, {input}, placed.outputs, temporaries}).offset =
      locate()->second;
}

void StepBuilder::add_update(const Placed& placed, const Slots& dying) {
  const GraphNode& node = *placed.node;
  Slot* const old = placed.inputs[0];
  Slot* const own = add_dense_slot(old->view);
  PlanStep& copy = add_copy(placed, old, own);
  if (has(dying, old) && std::ranges::count(placed.inputs, old) == 1 &&
      lies_over(own->view, old->view)) {
    copy.donations.emplace_back(own, old);
  }

  Slots inputs = placed.inputs;
  inputs[0] = own;
  const bool scatters = node.op->kind == OpKind::kScatter;
  const auto [window, offset] = scatters && node.attributes.shape.empty()
                                    ? std::pair(own->view, std::int64_t{0})
                                    : *locate_view(*find_op("window"), node.attributes, own->view,
                                                   {own->view.dtype, node.attributes.shape});
  TensorView& target = add_slot(window, window.strides)->view;
  PlanStep& step = add({Kind::kUpdate, &node, placed.graph, inputs, placed.outputs, {own}});
  step.calls.push_back(scatters ? make_call(*node.op, node.attributes, inputs, target, node.compute)
                                : make_conversion(inputs[1], target));
  step.window = &target;
  step.offset = offset;
  weigh(step);
}

void StepBuilder::add_custom(const Placed& placed, const CustomOp& op) {
  const Views views = views_of(placed.inputs);
  const std::vector<const TensorSpec*> specs(views.begin(), views.end());
  const Result<CustomOp::Shapes> shapes = op.infer(specs, placed.node->attributes.shape);
  check_invariant(shapes.ok(), "a plugin's shape function gives the same answer each time");
  Slot* const scratch =
      add_dense_slot({DType::kUInt8, {static_cast<std::int64_t>(shapes->scratch_bytes)}});
  PlanStep& step =
      add({Kind::kCustom, placed.node, placed.graph, placed.inputs, placed.outputs, {scratch}});
  step.writes.push_back(scratch);
  step.custom = &op;
}

void StepBuilder::add_collective(const Placed& placed) {
  const Views views = views_of(placed.inputs);
  const std::vector<const TensorSpec*> specs(views.begin(), views.end());
  Agreement& call = plan_.agreements.emplace_back();
  FewSpecs outputs;
  const GraphNode& node = *placed.node;
  check_invariant(infer(*find_collective(node.name), node.attributes, specs, call, outputs).ok(),
                  "a graph has been checked");
  Slots inputs = placed.inputs;
  Slots temporaries;
  for (Slot*& input : inputs) {
    if (input->view.dense()) continue;
    Slot* const dense = temporaries.emplace_back(add_dense_slot(input->view));
    add_copy(placed, std::exchange(input, dense), dense);
  }
  add({Kind::kCollective, &node, placed.graph, inputs, placed.outputs, temporaries}).agreement =
      &call;
}

Attributes* StepBuilder::add_scalar(Slot* output) {
  const DType dtype = output->view.dtype;
  Attributes& attributes =
      plan_.attributes.emplace_back(Attributes{.dtype = dtype, .scalars = {0}});
  add({.kind = Kind::kCompute, .writes = {output}})
      .calls.push_back(make_call(*find_op("full"), attributes, {}, output->view, dtype));
  return &attributes;
}

void StepBuilder::add_check(const Placed& placed) {
  const std::size_t check = next();
  add({.kind = Kind::kCheck, .reads = placed.inputs});
  Scalar* const scalar = add_scalar(placed.outputs[0])->scalars.data();
  plan_.steps[check].scalar = scalar;
}

void StepBuilder::add_transfer(const Placed& blamed, const Slots& sources, const Slots& targets) {
  PlanStep move{Kind::kMove};
  for (std::size_t n = 0; n < sources.size(); ++n) {
    if (sources[n]->view.dense()) {
      move.reads.push_back(sources[n]);
      move.writes.push_back(targets[n]);
    } else {
      add_copy(blamed, sources[n], targets[n]);
    }
  }
  add(std::move(move));
}

}  // namespace opchain::daemon
