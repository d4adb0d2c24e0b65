#include "daemon/runtime/graph/schedule.h"

#include <algorithm>

#include "daemon/runtime/ops/placement.h"

namespace opchain::daemon {
namespace {

// A pointwise op is put off for as long as nothing needs its output, in a group that later ops may
// join. So an open group depends only on itself and on units that have been scheduled.
class Scheduler {
 public:
  Scheduler(const Graph& graph, std::span<const TensorView* const> views)
      : views_(views), uses_(views.size()), returned_(views.size()), group_of_(views.size()) {
    for (const GraphNode& node : graph.nodes) {
      for (const ValueId input : node.inputs) ++uses_[input];
    }
    for (const ValueId result : graph.results) returned_[result] = true;
  }

  void add(const GraphNode& node) {
    const auto is = [&](OpKind kind) { return node.op != nullptr && node.op->kind == kind; };
    if (is(OpKind::kPointwise) && !can_fail(*node.op, node.compute) &&
        views_[node.outputs[0]]->size() > 0) {
      return put_off(node);
    }
    if (is(OpKind::kReduce) && end_with_reduction(node)) return;
    for (const ValueId input : node.inputs) close(group_of_[input]);
    // An update is in place only if all that reads the old elements has run.
    if (node.op == nullptr || is(OpKind::kScatter) || is(OpKind::kAssign)) {
      close_all();
    } else if (!is(OpKind::kView)) {
      // A result mustn't wait for work that was issued after it.
      for (const ValueId result : std::exchange(open_results_, {})) close(group_of_[result]);
    }
    units_.push_back({{{&node}}});
  }

  std::vector<Unit> finish() {
    close_all();
    return std::move(units_);
  }

 private:
  using Nodes = std::vector<const GraphNode*>;

  void put_off(const GraphNode& node) {
    Nodes members{&node};
    for (const ValueId input : node.inputs) {
      Nodes& group = groups_[group_of_[input]];
      if (group.empty()) continue;
      Nodes joined = group;
      joined.insert(joined.end(), members.begin(), members.end());
      if (views_[input]->shape == views_[node.outputs[0]]->shape && fits(make_unit(joined))) {
        members = std::move(joined);
        group = {};
      } else {
        close(group_of_[input]);
      }
    }
    for (const GraphNode* member : members) group_of_[member->outputs[0]] = groups_.size();
    groups_.push_back(std::move(members));
    if (returned_[node.outputs[0]]) open_results_.push_back(node.outputs[0]);
  }

  bool end_with_reduction(const GraphNode& node) {
    Nodes& group = groups_[group_of_[node.inputs[0]]];
    if (group.empty()) return false;
    Nodes joined = group;
    joined.push_back(&node);
    Unit unit = make_unit(joined);
    Views others = tensors_in_memory(unit);
    others.pop_back();
    if (!fits(unit) || !keeps_its_order(*views_[node.inputs[0]], node.attributes, others)) {
      return false;
    }
    group = {};
    units_.push_back(std::move(unit));
    return true;
  }

  Unit make_unit(const Nodes& nodes) const {
    Unit unit;
    for (const GraphNode* node : nodes) {
      const ValueId output = node->outputs[0];
      std::size_t inside = 0;
      for (const GraphNode* user : nodes) inside += std::ranges::count(user->inputs, output);
      unit.members.push_back({node, inside == 0 || inside < uses_[output] || returned_[output]});
    }
    return unit;
  }

  // Each once. The last member's output is the last.
  Views tensors_in_memory(const Unit& unit) const {
    Views tensors;
    for (const auto& [node, stored] : unit.members) {
      for (const ValueId input : node->inputs) {
        const auto makes = [&](const Unit::Member& other) {
          return other.node->outputs[0] == input;
        };
        if (input != 0 && std::ranges::none_of(unit.members, makes) &&
            !std::ranges::contains(tensors, views_[input])) {
          tensors.push_back(views_[input]);
        }
      }
      if (stored) tensors.push_back(views_[node->outputs[0]]);
    }
    return tensors;
  }

  bool fits(const Unit& unit) const {
    std::size_t operands = tensors_in_memory(unit).size();
    for (const auto& member : unit.members) operands += std::ranges::count(member.node->inputs, 0);
    return unit.members.size() <= Fused::kMaxCalls && operands <= Fused::kMaxOperands;
  }

  void close(std::size_t group) {
    if (!groups_[group].empty()) units_.push_back(make_unit(std::exchange(groups_[group], {})));
  }

  void close_all() {
    while (first_open_ < groups_.size()) close(first_open_++);
  }

  std::span<const TensorView* const> views_;
  // By value.
  std::vector<std::size_t> uses_;
  std::vector<bool> returned_;
  std::vector<std::size_t> group_of_;
  // Empty once closed or joined to another. The first stands for no group.
  std::vector<Nodes> groups_{1};
  std::size_t first_open_ = 0;
  std::vector<ValueId> open_results_;
  std::vector<Unit> units_;
};

}  // namespace

std::vector<Unit> schedule(const Graph& graph, std::span<const TensorView* const> views,
                           bool fuse) {
  if (!fuse) {
    std::vector<Unit> units;
    units.reserve(graph.nodes.size());
    for (const GraphNode& node : graph.nodes) units.push_back({{{&node}}});
    return units;
  }
  Scheduler scheduler(graph, views);
  for (const GraphNode& node : graph.nodes) scheduler.add(node);
  return scheduler.finish();
}

}  // namespace opchain::daemon
