#include "client/src/graph/composite.h"

#include <algorithm>

#include "client/src/apply.h"
#include "client/src/group/group_state.h"
#include "core/limits.h"

namespace opchain::detail {
namespace {

std::size_t depth_of(const Graph& graph) {
  std::size_t depth = 0;
  for (const GraphNode& node : graph.nodes) {
    for (const auto& body : node.bodies) depth = std::max(depth, 1 + depth_of(*body));
  }
  return depth;
}

void check_limits(const Graph& graph) {
  if (graph.size() <= Limits::kMaxGraphSize && depth_of(graph) <= Limits::kMaxGraphDepth &&
      std::max(graph.parameters.size(), graph.results.size()) < Limits::kMaxOperands &&
      encoded_bytes(graph) <= Limits::kMaxGraphBytes) {
    return;
  }
  throw failure(
      ErrorCode::kLimitExceeded,
      "{}: a graph has at most {} ops and operands, {} bytes, {} levels of bodies, and {} "
      "arguments or results",
      graph.name, Limits::kMaxGraphSize, Limits::kMaxGraphBytes, Limits::kMaxGraphDepth,
      Limits::kMaxOperands - 1)
      .error();
}

}  // namespace

// The define is in no scope, so that a cancelled request doesn't take the graph with it.
Composite define(Trace& trace, const Tensors& results) {
  Composite composite = trace.finish(results);
  check_limits(*composite.graph);
  composite.refused = std::make_shared<std::atomic<bool>>();
  composite.size = composite.graph->size();
  composite.turns = turns_of(*composite.graph);
  std::shared_ptr<TensorState> handle = Access::new_state(trace.device());
  handle->describe({DType::kUInt8, {0}});
  TensorState* const output = handle.get();
  submit(*output->link, {.name = "define",
                         .device = output->device,
                         .outputs = {&output, 1},
                         .graph = composite.graph.get(),
                         .order = Issue::Order::kOutside,
                         .reply = [refused = composite.refused](const Answer& answer) {
                           *refused = !answer.status.ok() &&
                                      answer.status.code() == ErrorCode::kLimitExceeded;
                         }});
  composite.handle = Access::tensor(std::move(handle));
  return composite;
}

void check_devices(const Composite& composite, std::span<const Operand> arguments) {
  const Device device = composite.handle.device();
  for (const Operand& argument : arguments) {
    const Tensor* const tensor = Access::tensor(argument);
    if (tensor != nullptr) require_device(composite.graph->name, *Access::real(*tensor), device);
  }
}

Tensors call(const Composite& composite, std::span<const Operand> arguments) {
  absl::InlinedVector<Operand, 8> operands{composite.handle};
  operands.insert(operands.end(), arguments.begin(), arguments.end());
  operands.insert(operands.end(), composite.captures.begin(), composite.captures.end());
  const Graph& graph = *composite.graph;
  Tensors results = apply_many({.name = "call",
                                .shown_name = graph.name,
                                .outputs = graph.results.size(),
                                .guarded = composite.has_effects,
                                .turns = composite.turns},
                               operands);
  for (std::size_t n = 0; n < results.size(); ++n) {
    Access::state(results[n])->describe(graph.values[graph.results[n]]);
  }
  return results;
}

std::string listing(const Composite& composite) { return to_string(*composite.graph); }

Tensors as_one_op(std::string_view name, std::span<const Operand> arguments, const Body& body) {
  if (tracing()) {
    Tensors given;
    for (const Operand& argument : arguments) given.push_back(traced(argument));
    return body(std::move(given));
  }
  std::optional<Trace> trace(std::in_place, name);
  const Composite composite = define(*trace, body(trace->parameters_for(arguments)));
  trace.reset();
  return call(composite, arguments);
}

const Tensor& placeholder() {
  static const Tensor kPlaceholder = Access::tensor(std::make_shared<TensorState>(nullptr, 0));
  return kPlaceholder;
}

}  // namespace opchain::detail
