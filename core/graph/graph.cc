#include "core/graph/graph.h"

#include <algorithm>
#include <ranges>

namespace opchain {
namespace {

bool may_be_noticed(const GraphNode& node) {
  if (node.kind == NodeKind::kEffect || node.kind == NodeKind::kCustom ||
      node.kind == NodeKind::kCollective) {
    return true;
  }
  if (node.op != nullptr) {
    return can_fail(*node.op, node.compute) || node.op->kind == OpKind::kGather ||
           node.op->kind == OpKind::kScatter;
  }
  return std::ranges::any_of(node.bodies, [](const auto& body) {
    return std::ranges::any_of(body->nodes, may_be_noticed);
  });
}

}  // namespace

ValueId Graph::add_value(TensorSpec spec) {
  values.push_back(std::move(spec));
  return static_cast<ValueId>(values.size() - 1);
}

const GraphNode& Graph::append(GraphNode node, Specs outputs) {
  node.outputs.clear();
  for (TensorSpec& spec : outputs) node.outputs.push_back(add_value(std::move(spec)));
  return nodes.emplace_back(std::move(node));
}

Specs Graph::specs_of(std::span<const ValueId> ids) const {
  Specs specs;
  specs.reserve(ids.size());
  for (const ValueId id : ids) specs.push_back(values[id]);
  return specs;
}

bool Graph::has_effects() const {
  return std::ranges::any_of(nodes, [](const GraphNode& node) {
    return node.kind == NodeKind::kEffect || std::ranges::any_of(node.bodies, &Graph::has_effects);
  });
}

void Graph::for_each_node(absl::FunctionRef<void(const GraphNode&)> visit) const {
  for (const GraphNode& node : nodes) {
    visit(node);
    for (const auto& body : node.bodies) body->for_each_node(visit);
  }
}

std::size_t Graph::size() const {
  std::size_t total = parameters.size() + results.size();
  for (const GraphNode& node : nodes) {
    total += 1 + node.inputs.size();
    for (const auto& body : node.bodies) total += 1 + body->size();
  }
  return total;
}

void Graph::prune() {
  std::vector<bool> needed(values.size());
  for (const ValueId result : results) needed[result] = true;
  std::vector<GraphNode> kept;
  for (GraphNode& node : std::views::reverse(nodes)) {
    const auto is_needed = [&](ValueId output) -> bool { return needed[output]; };
    if (std::ranges::none_of(node.outputs, is_needed) && !may_be_noticed(node)) continue;
    for (const ValueId input : node.inputs) needed[input] = true;
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  nodes = std::move(kept);
}

}  // namespace opchain
