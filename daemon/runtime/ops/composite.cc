// The ops that define and call graphs. A custom op runs as a graph of one node.
#include <functional>

#include "core/ops/promotion.h"
#include "daemon/runtime/graph/collectives.h"
#include "daemon/runtime/graph/execution.h"
#include "daemon/runtime/ops/launch.h"
#include "daemon/runtime/ops/session_ops.h"
#include "daemon/runtime/ops/side_effects.h"
#include "daemon/runtime/worker.h"

namespace opchain::daemon {
namespace {

using Arguments = std::span<const Ref<Object>>;

Status check_arguments(const Op& op, const Graph& graph, Arguments arguments) {
  const auto& scalars = op.attributes().scalars;
  if (arguments.size() != graph.parameters.size()) {
    return invalid("{} takes {} arguments, not {}", graph.name, graph.parameters.size(),
                   arguments.size());
  }
  auto scalar = scalars.begin();
  for (std::size_t n = 0; n < arguments.size(); ++n) {
    const TensorSpec& wanted = graph.values[graph.parameters[n]];
    const Object* const given = arguments[n].get();
    if (given == nullptr) {
      if (scalar == scalars.end() || !wanted.shape.empty()) {
        return invalid("argument {} of {} must be {}", n, graph.name, to_string(wanted));
      }
      OPCHAIN_RETURN_IF_FAILED(check_fits(*scalar++, wanted.dtype));
    } else if (given->error.ok()) {
      OPCHAIN_RETURN_IF_FAILED(check_device(op, *given));
      if (wanted == given->value.view) continue;
      return invalid("argument {} of {} must be {}, not {}", n, graph.name, to_string(wanted),
                     to_string(given->value.view));
    }
  }
  return {};
}

Status describe_outputs(Op& op, const Graph& graph) {
  if (op.outputs.size() != graph.results.size()) {
    return invalid("it gives {} outputs, not {}", graph.results.size(), op.outputs.size());
  }
  for (std::size_t n = 0; n < op.outputs.size(); ++n) {
    op.outputs[n]->describe(graph.values[graph.results[n]]);
  }
  return {};
}

Result<Ref<Function>> function_of_custom_op(const Op& op) {
  auto graph = std::make_unique<Graph>();
  GraphNode node{.name = std::string(op.name()),
                 .attributes = {.shape = op.attributes().shape},
                 .origin = op.origin};
  auto scalar = op.attributes().scalars.begin();
  for (const Ref<Object>& input : op.inputs) {
    if (input == nullptr && scalar == op.attributes().scalars.end()) {
      return invalid("it has too few scalars");
    }
    node.inputs.push_back(graph->add_value(input ? TensorSpec(input->value.view)
                                                 : TensorSpec{dtype_of(*scalar++), {}}));
  }
  graph->parameters = node.inputs;
  for (std::int32_t n = 0; n < op.extras->custom->definition().output_count; ++n) {
    graph->results.push_back(graph->values.size() + n);
  }
  graph->nodes.push_back(std::move(node));
  return Function::define(op.session, std::move(graph));
}

Status check_kind(const Op& op, const CustomOp& custom) {
  const std::string_view kind = custom.definition().device;
  if (kind == (on_host(op) ? "cpu" : "cuda")) return {};
  return invalid("its plugin has it for {} devices, and not for {}", kind,
                 op.session.worker().places()[op.device].device->name());
}

Status run_custom_step(const PlanStep& step, const std::atomic<bool>& abandoned, void* stream) {
  return step.custom->run(
      {views_of(step.reads), step.node->attributes.shape, views_of(step.writes), abandoned},
      stream);
}

Activity launch_custom_step(Op& op, const PlanStep& step, const std::atomic<bool>& abandoned) {
  if (Status status = check_kind(op, *step.custom); !status.ok()) co_return status;
  const Views reads = views_of(step.reads);
  const Views writes = views_of(step.writes);
  const Task task{std::bind_front(run_custom_step, std::cref(step), std::cref(abandoned)),
                  abandoned, reads, writes};
  co_return co_await Launch(op, task);
}

// Tells a GPU's stream that what it is given meanwhile is one call's.
class Sequence {
 public:
  explicit Sequence(const Op& op) : stream_(on_host(op) ? nullptr : &stream_for(op, op.device)) {
    if (stream_ != nullptr) stream_->begin_sequence();
  }
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;
  ~Sequence() { end(); }

  void end() {
    if (stream_ != nullptr) std::exchange(stream_, nullptr)->end_sequence();
  }

 private:
  Stream* stream_;
};

// Nothing for a `save` that may go ahead.
std::optional<Status> run_quick_effect(Op& op, const PlanStep& step) {
  if (Status skipped = op.chain->failures.guard(op.ensure_extras()); !skipped.ok()) return skipped;
  const GraphNode& node = *step.node;
  if (node.name == "save") return std::nullopt;
  if (node.name == "remove") {
    return op.session.worker().unpublish(node.attributes.name, op.session.options().caller);
  }
  const Slot& input = *step.reads[0];
  return publish(op, node.attributes.name, {input.view, input.storage, op.device});
}

// If `function` is null, the op's first input is to bring it.
Activity call(Op& op, Ref<Function> function) {
  const Arguments arguments = Arguments(op.inputs).subspan(function == nullptr ? 1 : 0);
  for (const Ref<Object>& input : op.inputs) {
    while (input != nullptr && !input->resolved()) {
      if (op.stopped()) co_return Status();
      co_await news_of(op, *input);
    }
    if (function != nullptr) continue;
    if (input != nullptr && !input->error.ok()) co_return input->error;
    function = input == nullptr ? nullptr : input->function;
    if (function == nullptr) co_return invalid("its first input must be the output of a define");
    // Its plans hold that device's jobs.
    if (Status status = check_device(op, *input); !status.ok()) co_return status;
    if (Status status = describe_outputs(op, function->graph()); !status.ok()) co_return status;
  }
  if (Status status = check_arguments(op, function->graph(), arguments); !status.ok()) {
    co_return status;
  }

  Execution execution(op, std::move(function));
  if (Status status = execution.start(arguments); !status.ok()) co_return status;
  Collectives collectives(op, execution);
  Sequence sequence(op);
  while (!execution.ended() && !op.stopped()) {
    PlanStep* const step = execution.advance();
    if (step == nullptr) {
      if (execution.ended()) break;
      op.wake();
      co_await op.until(Wait::kTurn, [&] { return !op.awake(); });
      continue;
    }
    if (step->kind == PlanStep::Kind::kBranch) {
      std::byte condition{};
      const Read read{step->reads[0]->view, 0, 1, &condition, execution.abandoned()};
      const Status status = co_await Launch(op, read);
      execution.complete_branch(status, condition != std::byte{0});
      continue;
    }

    Status status;
    for (Slot* const output : step->writes) {
      if (output->storage != nullptr || !status.ok()) continue;
      Result<Ref<Storage>> storage = co_await Reservation(op, output->bytes);
      if (storage.ok()) output->hold(std::move(*storage));
      status = storage.status();
    }
    if (step->kind == PlanStep::Kind::kCollective) {
      co_await Nested(op, collectives.begin(*step, status));
      while (Exchange* const exchange = collectives.awaited()) co_await attend(op, *exchange);
      status = co_await Nested(op, collectives.end());
    } else if (!status.ok()) {
      // It can't run.
    } else if (step->kind == PlanStep::Kind::kCustom) {
      status = co_await Nested(op, launch_custom_step(op, *step, execution.abandoned()));
    } else if (step->kind != PlanStep::Kind::kEffect) {
      const Fused fused{step->calls, &step->memo};
      if (!step->is_empty) status = co_await Launch(op, fused);
    } else if (std::optional<Status> ended = run_quick_effect(op, *step)) {
      status = *std::move(ended);
    } else {
      Completion saved(op);
      start_saving(op, step->node->attributes, views_of(step->reads), saved);
      co_await saved.wait(Wait::kDisk);
      status = saved.status();
    }
    execution.complete(status);
  }
  sequence.end();
  collectives.finish();
  while (Exchange* const exchange = collectives.awaited()) co_await attend(op, *exchange);
  co_return execution.status();
}

}  // namespace

Status make_handle(Op& op) {
  Ref<Storage> nothing = Reservation::now(op, 0);
  if (nothing == nullptr) return op.session.account(op.device).shortage(0);
  op.outputs[0]->describe({DType::kUInt8, {0}});
  op.outputs[0]->place(std::move(nothing));
  return {};
}

Activity run_define(Op& op) {
  if (op.extras == nullptr || op.extras->graph == nullptr) return invalid("it needs a graph");
  op.session.note_slow_step();
  Result<Ref<Function>> function = Function::define(op.session, std::move(op.extras->graph));
  if (!function.ok()) return function.status();
  const Graph& graph = (*function)->graph();
  for (const ValueId result : graph.results) {
    op.extras->outcome.specs.push_back(graph.values[result].info());
  }
  OPCHAIN_RETURN_IF_FAILED(make_handle(op));
  op.outputs[0]->function = std::move(*function);
  return Status();
}

Activity run_call(Op& op) { return call(op, nullptr); }

Activity run_custom(Op& op) {
  Result<Ref<Function>> function = function_of_custom_op(op);
  if (!function.ok()) return function.status();
  OPCHAIN_RETURN_IF_FAILED(describe_outputs(op, (*function)->graph()));
  return call(op, std::move(*function));
}

}  // namespace opchain::daemon
