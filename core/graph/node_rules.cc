// The shape rules of a graph's nodes. The client and the worker both apply them.
#include <algorithm>

#include "core/graph/graph.h"
#include "core/limits.h"
#include "core/text.h"

namespace opchain {
namespace {

const TensorSpec kTruth{DType::kBool, {}};

Specs copied(InputSpecs inputs) {
  Specs specs;
  specs.reserve(inputs.size());
  for (const TensorSpec* input : inputs) specs.push_back(*input);
  return specs;
}

Status require_equal(std::string_view what, const Specs& given, const Specs& wanted) {
  if (given.size() != wanted.size()) {
    return invalid("{} has {} tensors, not {}", what, given.size(), wanted.size());
  }
  const auto [own, other] = std::ranges::mismatch(given, wanted);
  if (own == given.end()) return {};
  return invalid("tensor {} of {} is {}, not {}", own - given.begin(), what, to_string(*own),
                 to_string(*other));
}

Status check_bodies(const GraphNode& node, const Specs& arguments) {
  if (node.bodies.size() != 2) return invalid("takes 2 bodies, not {}", node.bodies.size());
  for (const auto& body : node.bodies) {
    OPCHAIN_RETURN_IF_FAILED(
        require_equal("a body's input", arguments, body->specs_of(body->parameters)));
  }
  return {};
}

Specs results_of(const Graph& body) { return body.specs_of(body.results); }

Result<Specs> cond_rule(const GraphNode& node, InputSpecs inputs) {
  if (inputs.empty() || *inputs[0] != kTruth) return invalid("the condition must be one bool");
  OPCHAIN_RETURN_IF_FAILED(check_bodies(node, copied(inputs.subspan(1))));
  Specs outputs = results_of(*node.bodies[0]);
  OPCHAIN_RETURN_IF_FAILED(
      require_equal("the second branch's result", results_of(*node.bodies[1]), outputs));
  return outputs;
}

Result<Specs> while_rule(const GraphNode& node, InputSpecs inputs) {
  Specs state = copied(inputs);
  OPCHAIN_RETURN_IF_FAILED(check_bodies(node, state));
  OPCHAIN_RETURN_IF_FAILED(require_equal("the condition", results_of(*node.bodies[0]), {kTruth}));
  state.resize(std::min(state.size(), node.bodies[1]->results.size()));
  OPCHAIN_RETURN_IF_FAILED(require_equal("the next state", results_of(*node.bodies[1]), state));
  return state;
}

Result<Specs> collective_rule(Collective kind, const Attributes& attributes, InputSpecs inputs) {
  if (kind == Collective::kRecv && !attributes.dtype) {
    return invalid("every shape in a composite op is fixed, so it must say what it expects");
  }
  Agreement call;
  FewSpecs outputs;
  OPCHAIN_RETURN_IF_FAILED(infer(kind, attributes, inputs, call, outputs));
  return Specs(outputs.begin(), outputs.end());
}

// The number of inputs that a side effect has, or nothing for any other op.
std::optional<std::size_t> effect_arity(const GraphNode& node, std::size_t given) {
  if (node.name == "save") return given;
  if (node.name == "publish") return 1;
  return node.name == "remove" ? std::optional<std::size_t>(0) : std::nullopt;
}

Status check_ids(std::span<const ValueId> ids, const Graph& graph) {
  if (ids.size() > Limits::kMaxOperands) {
    return invalid("{} values are more than {}", ids.size(), Limits::kMaxOperands);
  }
  for (const ValueId id : ids) {
    if (id >= graph.values.size()) return invalid("value {} isn't defined yet", id);
  }
  return {};
}

Status complete(GraphNode& node, Graph& graph, CustomRule custom) {
  for (const auto& body : node.bodies) OPCHAIN_RETURN_IF_FAILED(complete(*body, custom));
  OPCHAIN_RETURN_IF_FAILED(check_ids(node.inputs, graph));
  std::vector<const TensorSpec*> inputs;
  inputs.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) inputs.push_back(id == 0 ? nullptr : &graph.values[id]);
  Result<Specs> outputs = infer(node, inputs, custom);
  if (!outputs.ok()) return outputs.status();
  for (TensorSpec& spec : *outputs) node.outputs.push_back(graph.add_value(std::move(spec)));
  return {};
}

}  // namespace

Result<Specs> infer(GraphNode& node, InputSpecs inputs, CustomRule custom) {
  const bool controls = node.name == "cond" || node.name == "while_loop";
  if (!controls && !node.bodies.empty()) return invalid("takes no bodies");
  node.op = find_op(node.name);
  if (node.op != nullptr) {
    if (node.op->kind == OpKind::kPositions) {
      return invalid(
          "the shape of a mask's selection, of nonzero and the like depends on data, and "
          "every shape in a composite op is fixed");
    }
    Inferred inferred;
    OPCHAIN_RETURN_IF_FAILED(infer(*node.op, node.attributes, inputs, inferred));
    node.compute = inferred.compute;
    return Specs{std::move(inferred.output)};
  }

  if (std::ranges::contains(inputs, nullptr)) return invalid("takes tensors, not scalars");
  if (controls) {
    node.kind = node.name == "cond" ? NodeKind::kCond : NodeKind::kWhile;
    return node.kind == NodeKind::kCond ? cond_rule(node, inputs) : while_rule(node, inputs);
  }
  if (node.name == "failed") {
    node.kind = NodeKind::kFailed;
    if (inputs.size() == 1) return Specs{kTruth};
    return invalid("takes 1 input, not {}", inputs.size());
  }
  if (const std::optional<Collective> kind = find_collective(node.name)) {
    node.kind = NodeKind::kCollective;
    return collective_rule(*kind, node.attributes, inputs);
  }
  if (const std::optional<std::size_t> arity = effect_arity(node, inputs.size())) {
    node.kind = NodeKind::kEffect;
    if (inputs.size() == *arity) return Specs();
    return invalid("takes {} inputs, not {}", *arity, inputs.size());
  }
  node.kind = NodeKind::kCustom;
  return custom(node, inputs);
}

Status complete(Graph& graph, CustomRule custom) {
  for (GraphNode& node : graph.nodes) {
    Status status = complete(node, graph, custom);
    if (status.ok()) continue;
    if (graph.name.empty() && graph.nodes.size() == 1) return status;
    return failure(status.code(), status.details().cause, "node {}, {}: {}",
                   &node - graph.nodes.data(), quote(node.name), status.message());
  }
  if (std::ranges::contains(graph.results, 0)) return invalid("0 is no value to return");
  return check_ids(graph.results, graph);
}

}  // namespace opchain
