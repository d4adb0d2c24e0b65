#include "daemon/runtime/graph/function.h"

#include <algorithm>

#include "core/text.h"
#include "daemon/runtime/graph/plan.h"
#include "daemon/runtime/worker.h"

namespace opchain::daemon {
namespace {

Status check_room(Session& session, std::size_t size) {
  if (session.graph_size() + size <= Limits::kMaxSessionGraphSize) return {};
  return failure(ErrorCode::kLimitExceeded,
                 "a session's graphs have at most {} nodes and operands together, and one counts "
                 "again for each further call of it that runs at the same time",
                 Limits::kMaxSessionGraphSize);
}

}  // namespace

Result<Ref<Function>> Function::define(Session& session, std::unique_ptr<Graph> graph) {
  const std::size_t size = graph->size() + 1;
  OPCHAIN_RETURN_IF_FAILED(check_room(session, size));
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

Function::~Function() { session_.graph_size() -= size_ * std::max<std::size_t>(plan_count_, 1); }

Result<std::unique_ptr<Plan>> Function::take_plan(std::span<const TensorView* const> arguments) {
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
  if (!plans_.empty() && !check_room(session_, size_).ok()) drop_oldest_plan();
  if (plan_count_ > 0) {
    OPCHAIN_RETURN_IF_FAILED(check_room(session_, size_));
    session_.graph_size() += size_;
  }
  ++plan_count_;
  session_.note_slow_step();
  Worker& worker = session_.worker();
  ++worker.counters().plans;
  return make_plan(*graph_, Views(arguments.begin(), arguments.end()), worker.custom_ops(),
                   worker.fusion() != Fusion::kOff);
}

void Function::keep(std::unique_ptr<Plan> plan) {
  // Spare plans mustn't use up the room for graphs.
  const bool crowded = session_.graph_size() > Limits::kMaxSessionGraphSize / 2;
  plans_.push_back(std::move(plan));
  while (plans_.size() > (crowded ? 1 : Limits::kMaxPlans)) drop_oldest_plan();
}

void Function::drop_oldest_plan() {
  plans_.erase(plans_.begin());
  if (--plan_count_ > 0) session_.graph_size() -= size_;
}

}  // namespace opchain::daemon
