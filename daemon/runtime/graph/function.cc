#include "daemon/runtime/graph/function.h"

#include <algorithm>

#include "core/text.h"
#include "daemon/runtime/graph/plan.h"
#include "daemon/runtime/worker.h"

namespace opchain::daemon {

Result<Ref<Function>> Function::define(Session& session, std::unique_ptr<Graph> graph) {
  const std::size_t size = graph->size() + 1;
  if (session.graph_size() + size > Limits::kMaxSessionGraphSize) {
    return failure(ErrorCode::kLimitExceeded,
                   "a session's graphs have at most {} nodes and operands together",
                   Limits::kMaxSessionGraphSize);
  }
  const CustomOps& ops = session.worker().custom_ops();
  const auto custom = [&](const GraphNode& node, InputSpecs inputs) -> Result<Specs> {
    const auto found = ops.find(node.name);
    if (found == ops.end()) return invalid("there is no such op");
    Result<CustomOp::Shapes> shapes = found->second.infer(inputs, node.attributes.shape);
    if (!shapes.ok()) return shapes.status();
    return std::move(shapes->outputs);
  };
  OPCHAIN_RETURN_IF_FAILED(complete(*graph, custom));
  return Ref<Function>(new Function(session, std::move(graph), size));
}

Function::Function(Session& session, std::unique_ptr<Graph> graph, std::size_t size)
    : session_(session), graph_(std::move(graph)), size_(size) {
  session_.graph_size() += size_;
}

Function::~Function() { session_.graph_size() -= size_; }

std::unique_ptr<Plan> Function::take_plan(std::span<const TensorView* const> arguments) {
  const auto suits = [](const Plan::Parameter& parameter, const TensorView* argument) {
    return parameter.scalar != nullptr
               ? argument == nullptr
               : argument && argument->strides == parameter.slot->view.strides;
  };
  for (auto kept = plans_.end(); kept != plans_.begin();) {
    if (!std::ranges::equal((*--kept)->parameters, arguments, suits)) continue;
    std::unique_ptr<Plan> plan = std::move(*kept);
    plans_.erase(kept);
    return plan;
  }
  Worker& worker = session_.worker();
  ++worker.counters().plans;
  return make_plan(*graph_, Views(arguments.begin(), arguments.end()), worker.custom_ops(),
                   worker.fusion() != Fusion::kOff);
}

void Function::keep(std::unique_ptr<Plan> plan) {
  if (plans_.size() == Limits::kMaxPlans) plans_.erase(plans_.begin());
  plans_.push_back(std::move(plan));
}

}  // namespace opchain::daemon
