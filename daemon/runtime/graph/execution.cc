#include "daemon/runtime/graph/execution.h"

#include <forward_list>

#include "daemon/runtime/ops/launch.h"
#include "daemon/runtime/turns.h"

namespace opchain::daemon {
namespace {

using Kind = PlanStep::Kind;

constexpr std::chrono::microseconds kSlice{100};
constexpr std::size_t kMaxSpareBytes = 1024;
constexpr std::int64_t kWeightPerClockReading = 128;

Culprit culprit_of(const PlanStep& step) {
  std::vector<const TensorSpec*> specs;
  specs.reserve(step.node->inputs.size());
  for (const ValueId id : step.node->inputs) {
    specs.push_back(id == 0 ? nullptr : &step.graph->values[id]);
  }
  const std::string call = describe_call(step.node->name, step.node->attributes, specs);
  const std::string& function = step.graph->name;
  return {function.empty() ? call : fmt::format("{} in {}", call, function), step.node->name,
          step.node->origin};
}

}  // namespace

Status Execution::start(std::span<const Ref<Object>> arguments) {
  const Graph& graph = function_->graph();
  Views views;
  for (const Ref<Object>& argument : arguments) {
    views.push_back(argument == nullptr ? nullptr : &argument->value.view);
  }
  // A failed argument may have no spec or strides.
  std::forward_list<TensorView> blanks;
  for (std::size_t n = 0; n < arguments.size(); ++n) {
    if (arguments[n] == nullptr || arguments[n]->error.ok()) continue;
    views[n] = &blanks.emplace_front(dense_view(graph.values[graph.parameters[n]], nullptr));
  }
  Result<std::unique_ptr<Plan>> plan = function_->take_plan(views);
  if (!plan.ok()) return plan.status();
  plan_ = std::move(*plan);
  plan_->abandoned.store(false, std::memory_order_relaxed);
  op_.relay = &plan_->abandoned;

  const Scalar* scalar = op_.attributes().scalars.data();
  for (std::size_t n = 0; n < arguments.size(); ++n) {
    const auto& [slot, attributes] = plan_->parameters[n];
    if (attributes != nullptr) {
      attributes->scalars[0] = *scalar++;
    } else if (arguments[n]->error.ok()) {
      slot->hold(arguments[n]->value.storage, arguments[n]->value.view.data);
    } else {
      slot->error = arguments[n]->error;
    }
  }
  // The function's handle stays, as the op is known by its name.
  op_.inputs.resize(op_.inputs.size() - arguments.size());
  return {};
}

Execution::~Execution() {
  if (plan_ == nullptr) return;
  op_.relay = nullptr;
  if (!ended() || current_ != nullptr) {
    for (Slot& slot : plan_->slots) slot.clear();
  }
  function_->keep(std::move(plan_));
}

PlanStep* Execution::advance() {
  while (!ended()) {
    if (weight_ >= kWeightPerClockReading && turn_is_over()) return nullptr;
    PlanStep& step = plan_->steps[next_++];
    weight_ += step.weight;
    if (begin(step)) return current_ = &step;
    leave(step);
  }
  return nullptr;
}

bool Execution::turn_is_over() {
  weight_ = 0;
  op_.session.note_slow_step();
  const Time now = op_.session.worker().loop().now();
  if (turn_end_ == Time()) turn_end_ = now + kSlice;
  if (now < turn_end_) return false;
  turn_end_ = Time();
  return true;
}

bool Execution::begin(PlanStep& step) {
  if (step.kind < Kind::kMove) return begin_op(step);
  if (step.kind == Kind::kMove) {
    step.failures = failures_;
    for (std::size_t n = 0; n < step.reads.size(); ++n) {
      const Slot& source = *step.reads[n];
      step.writes[n]->hold(source.storage, source.view.data);
      if (!source.error.ok()) step.writes[n]->error = source.error;
    }
  } else if (step.kind == Kind::kCheck) {
    *step.scalar = !step.reads[0]->error.ok();
  } else if (step.kind == Kind::kResult) {
    const Slot& slot = *step.reads[0];
    Object& output = *op_.outputs[step.target];
    output.value.view.strides = slot.view.strides;
    output.value.view.data = slot.view.data;
    output.value.storage = slot.storage;
    output.resolve(slot.error);
    if (!slot.error.ok()) fail(step, slot.error);
  } else if (step.kind == Kind::kRepeat && plan_->steps[step.target].failures != failures_) {
    fail(step, status_);
    cut_short(step);
  } else {
    next_ = step.target;
  }
  return false;
}

bool Execution::begin_op(PlanStep& step) {
  if (step.kind == Kind::kCollective) return true;
  for (const Slot* input : step.reads) {
    if (input->error.ok()) [[likely]] {
      continue;
    }
    if (step.fallbacks == 0) fail(step, Status(input->error));
    if (step.kind == Kind::kBranch) {
      next_ = step.exit;
      cut_short(step);
    }
    return false;
  }
  next_ += step.fallbacks;

  if (step.kind == Kind::kBranch) {
    if (!on_host(op_)) return true;
    if (*step.reads[0]->view.data == std::byte{0}) next_ = step.target;
    return false;
  }
  if (step.kind == Kind::kView || step.kind == Kind::kUpdate) {
    const Slot& input = *step.reads[0];
    std::byte* const start = input.view.data + step.offset;
    step.writes[0]->hold(input.storage, step.kind == Kind::kView ? start : input.view.data);
    if (step.kind == Kind::kUpdate) step.window->data = start;
    return step.kind == Kind::kUpdate;
  }
  // Whoever takes the storage becomes its second holder, so no two outputs get the same.
  for (const auto& [output, input] : step.donations) {
    if (output->storage != nullptr || !is_free_for(op_, *input->storage, output->bytes)) continue;
    output->hold(input->storage);
    ++op_.session.worker().counters().in_place_ops;
    if (step.only_copies) return false;
  }
  for (Slot* const output : step.writes) {
    if (output->storage == nullptr) find_storage(*output);
  }
  return true;
}

void Execution::cut_short(const PlanStep& step) {
  if (op_.extras == nullptr || op_.extras->turns.empty()) return;
  const auto tell = [&](const GraphNode& node) {
    if (node.kind != NodeKind::kCollective) return;
    if (derailment_.ok()) derailment_ = status_;
    end_collectives(op_, derailment_);
    if (!is_message(*find_collective(node.name))) return;
    for (const Turn& turn : op_.extras->turns) {
      if (turn.group_id == node.attributes.part->group) turn.group->abandon(derailment_);
    }
  };
  for (const auto& body : step.node->bodies) body->for_each_node(tell);
}

void Execution::find_storage(Slot& output) {
  for (Ref<Storage>& spare : spares_) {
    if (spare != nullptr && spare->bytes() == output.bytes) return output.hold(std::move(spare));
  }
}

void Execution::complete(const Status& status) {
  const PlanStep& step = *current_;
  if (step.fallbacks > 0) op_.session.worker().counters().fused_ops += step.fallbacks;
  if (!status.ok() && !op_.stopped()) fail(step, blame_step(status));
  current_ = nullptr;
  leave(step);
}

void Execution::complete_branch(const Status& status, bool condition) {
  const PlanStep& step = *current_;
  if (!condition) next_ = step.target;
  complete(status);
  if (status.ok() || op_.stopped()) return;
  next_ = step.exit;
  cut_short(step);
}

Status Execution::blame_step(const Status& cause) const {
  if (current_->node == nullptr || cause.details().id != 0) return blame(op_, cause);
  return blame(op_, cause, culprit_of(*current_));
}

void Execution::leave(const PlanStep& step) {
  for (Slot* const slot : step.drops) {
    if (slot->storage != nullptr && slot->bytes <= kMaxSpareBytes &&
        is_free_for(op_, *slot->storage, slot->bytes)) {
      spares_[next_spare_++ % spares_.size()] = std::move(slot->storage);
    }
    slot->clear();
  }
}

void Execution::fail(const PlanStep& step, const Status& error) {
  // A skipped side effect spoils no value, and a loop would repeat it.
  const bool skipped = step.kind == Kind::kEffect && error.code() == ErrorCode::kSkipped;
  if (skipped && std::exchange(skipped_, true)) return;
  for (Slot* const output : step.writes) {
    output->clear();
    output->error = error;
  }
  failures_ += !skipped;
  report(error);
}

void Execution::report(const Status& error) {
  if (reported_.insert(error.details().id).second) op_.session.report(op_, error);
  status_ = error;
}

}  // namespace opchain::daemon
