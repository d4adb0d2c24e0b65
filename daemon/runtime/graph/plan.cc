// Lays a graph and its bodies out as one list of steps, and finds each value's last use.
#include "daemon/runtime/graph/plan.h"

#include <absl/container/flat_hash_set.h>

#include "daemon/runtime/graph/schedule.h"
#include "daemon/runtime/graph/step_builder.h"

namespace opchain::daemon {
namespace {

using Kind = PlanStep::Kind;

Slots slots_of(std::span<const ValueId> ids, const std::vector<Slot*>& slots) {
  Slots chosen;
  for (const ValueId id : ids) chosen.push_back(slots[id]);
  return chosen;
}

// For each unit, and before them for the start: the values that nothing after it uses.
std::vector<std::vector<ValueId>> last_uses(const Graph& graph, const std::vector<Unit>& units,
                                            bool keep_results) {
  std::vector<std::vector<ValueId>> last(units.size() + 1);
  std::vector<bool> seen(graph.values.size());
  seen[0] = true;
  for (const ValueId result : graph.results) seen[result] = keep_results;
  const auto see = [&](std::size_t position, const std::vector<ValueId>& ids) {
    for (const ValueId id : ids) {
      if (!seen[id]) last[position].push_back(id);
      seen[id] = true;
    }
  };
  for (std::size_t position = units.size(); position > 0; --position) {
    for (const auto& [node, stored] : units[position - 1].members) {
      if (stored) {
        see(position, node->outputs);
      } else {
        seen[node->outputs[0]] = true;
      }
      see(position, node->inputs);
    }
  }
  see(0, graph.parameters);
  return last;
}

class Planner {
 public:
  Planner(Plan& plan, const CustomOps& custom, bool fuse)
      : plan_(plan), steps_(plan), custom_(custom), fuse_(fuse) {}

  void add_call(const Graph& graph, const Views& arguments) {
    Slots parameters;
    for (const TensorView* argument : arguments) {
      const TensorSpec& spec = graph.values[graph.parameters[parameters.size()]];
      Slot* const slot =
          parameters.emplace_back(steps_.add_slot(spec, argument ? argument->strides : Dims()));
      plan_.parameters.push_back({slot, argument ? nullptr : steps_.add_scalar(slot)});
    }
    add_graph(graph, parameters, true);
  }

 private:
  // A call's results are given out as they are made. A body's are returned, and all else dropped.
  Slots add_graph(const Graph& graph, const Slots& parameters, bool is_call) {
    const std::vector<Slot*> slots = place_values(graph, parameters);
    std::vector<const TensorView*> views;
    views.reserve(slots.size());
    for (const Slot* slot : slots) views.push_back(slot == nullptr ? nullptr : &slot->view);
    const std::vector<Unit> units = schedule(graph, views, fuse_);
    const auto last = last_uses(graph, units, !is_call);

    std::vector<std::vector<std::size_t>> outputs(is_call ? slots.size() : 0);
    for (std::size_t n = 0; is_call && n < graph.results.size(); ++n) {
      outputs[graph.results[n]].push_back(n);
    }
    const auto give_out = [&](const std::vector<ValueId>& ids) {
      if (!is_call) return;
      for (const ValueId id : ids) {
        for (const std::size_t output : outputs[id]) {
          steps_.add({.kind = Kind::kResult, .reads = {slots[id]}, .target = output});
        }
      }
    };

    give_out(graph.parameters);
    steps_.drop(slots_of(last[0], slots));
    for (std::size_t n = 0; n < units.size(); ++n) {
      std::vector<Placed> members;
      for (const auto& [node, stored] : units[n].members) {
        members.push_back(
            {&graph, node, slots_of(node->inputs, slots), slots_of(node->outputs, slots), stored});
      }
      const Slots dying = slots_of(last[n + 1], slots);
      add_unit(members, dying);
      for (const Placed& member : members) give_out(member.node->outputs);
      steps_.drop(dying);
    }
    return slots_of(graph.results, slots);
  }

  std::vector<Slot*> place_values(const Graph& graph, const Slots& parameters) {
    std::vector<Slot*> slots(graph.values.size());
    for (std::size_t n = 0; n < parameters.size(); ++n) slots[graph.parameters[n]] = parameters[n];
    for (const GraphNode& node : graph.nodes) {
      const Slots inputs = slots_of(node.inputs, slots);
      for (const ValueId id : node.outputs) {
        slots[id] = steps_.add_output_slot(node, inputs, graph.values[id]);
      }
    }
    return slots;
  }

  void add_unit(const std::vector<Placed>& members, const Slots& dying) {
    const Placed& first = members[0];
    switch (first.node->kind) {
      case NodeKind::kTensorOp:
        return steps_.add_tensor_ops(members, dying);
      case NodeKind::kCond:
        return add_cond(first, dying);
      case NodeKind::kWhile:
        return add_while(first, dying);
      case NodeKind::kFailed:
        return steps_.add_check(first);
      case NodeKind::kCustom:
        return steps_.add_custom(first, custom_.at(first.node->name));
      case NodeKind::kEffect:
        steps_.add({Kind::kEffect, first.node, first.graph, first.inputs});
        return;
      case NodeKind::kCollective:
        return steps_.add_collective(first);
      case NodeKind::kIdentity:
        check_invariant(false, "identities stay in the client");
    }
  }

  // The body gets holds of its own, so that it can reuse the storage of what is `spent`.
  Slots add_body(const Graph& body, const Slots& arguments, const Slots& spent) {
    Slots parameters;
    for (const Slot* given : arguments) {
      parameters.push_back(steps_.add_slot(given->view, given->view.strides));
    }
    steps_.add({.kind = Kind::kMove, .reads = arguments, .writes = parameters, .drops = spent});
    return add_graph(body, parameters, false);
  }

  void end_body(const Placed& placed, const Slots& results) {
    steps_.add_transfer(placed, results, placed.outputs);
    steps_.drop(results);
  }

  std::size_t add_branch(const Placed& placed, Slot* condition, const Slots& drops) {
    steps_.add({Kind::kBranch, placed.node, placed.graph, {condition}, placed.outputs, drops});
    return steps_.next() - 1;
  }

  // A step to jump to.
  std::size_t add_landing() {
    steps_.add({Kind::kMove});
    return steps_.next() - 1;
  }

  void add_cond(const Placed& placed, const Slots& dying) {
    const Slots arguments(placed.inputs.begin() + 1, placed.inputs.end());
    const std::size_t branch = add_branch(placed, placed.inputs[0], {});
    end_body(placed, add_body(*placed.node->bodies[0], arguments, dying));
    const std::size_t jump = steps_.next();
    steps_.add({Kind::kJump});
    end_body(placed, add_body(*placed.node->bodies[1], arguments, dying));
    const std::size_t end = add_landing();
    plan_.steps[branch].target = jump + 1;
    plan_.steps[branch].exit = plan_.steps[jump].target = end;
  }

  // The node's outputs hold the state between rounds.
  void add_while(const Placed& placed, const Slots& dying) {
    const Slots& state = placed.outputs;
    const auto constants = placed.inputs.begin() + state.size();
    Slots arguments = state;
    arguments.insert(arguments.end(), constants, placed.inputs.end());
    steps_.add_transfer(placed, Slots(placed.inputs.begin(), constants), state);
    const absl::flat_hash_set<const Slot*> kept(arguments.begin(), arguments.end());
    for (Slot* const slot : dying) {
      if (!kept.contains(slot)) steps_.drop({slot});
    }

    const std::size_t top = steps_.next();
    const Slots condition = add_body(*placed.node->bodies[0], arguments, {});
    const std::size_t branch = add_branch(placed, condition[0], condition);
    end_body(placed, add_body(*placed.node->bodies[1], arguments, state));
    steps_.add({.kind = Kind::kRepeat, .node = placed.node, .writes = state, .target = top});
    const std::size_t end = add_landing();
    plan_.steps[branch].target = plan_.steps[branch].exit = end;
  }

  Plan& plan_;
  StepBuilder steps_;
  const CustomOps& custom_;
  const bool fuse_;
};

}  // namespace

std::unique_ptr<Plan> make_plan(const Graph& graph, const Views& arguments, const CustomOps& custom,
                                bool fuse) {
  auto plan = std::make_unique<Plan>();
  Planner(*plan, custom, fuse).add_call(graph, arguments);
  return plan;
}

}  // namespace opchain::daemon
