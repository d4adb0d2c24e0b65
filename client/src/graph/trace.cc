#include "client/src/graph/trace.h"

#include "client/src/apply.h"
#include "client/src/caller.h"
#include "client/src/graph/numbers.h"
#include "client/src/issue.h"
#include "core/limits.h"
#include "core/ops/promotion.h"

namespace opchain::detail {
namespace {

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

}  // namespace

Trace::Trace(std::string_view name)
    : outer_(current_), root_(outer_ == nullptr ? *this : outer_->root_), serial_(next_serial()) {
  graph_->name = outer_ == nullptr ? name : fmt::format("{}/{}", outer_->graph_->name, name);
  current_ = this;
}

const Device& Trace::device() {
  if (root_.device_) return *root_.device_;
  Supervisor* const supervisor = Caller::current().supervisor;
  if (supervisor == nullptr) {
    throw invalid("{}: it has no tensor to tell which device to run on", graph_->name).error();
  }
  return root_.device_.emplace(supervisor->default_device());
}

void Trace::require(std::string_view op, const Device& device) {
  if (!root_.device_) root_.device_ = device;
  const TensorState stand_in(Access::link(device), Access::index(device));
  require_device(op, stand_in, *root_.device_);
}

Tensor Trace::tensor_of(ValueId value, bool weak) const {
  auto state = std::make_shared<TensorState>(nullptr, 0);
  state->describe(graph_->values[value]);
  state->trace = serial_;
  state->value = value;
  state->weak = weak;
  return Access::tensor(std::move(state));
}

Tensor Trace::parameter(const TensorSpec& spec, bool weak) {
  return tensor_of(graph_->parameters.emplace_back(graph_->add_value(spec)), weak);
}

Tensor Trace::parameter_for(const Operand& argument) {
  const Tensor* const tensor = Access::tensor(argument);
  if (tensor == nullptr) return parameter({dtype_of(Access::scalar(argument)), {}}, true);
  if (Access::state(*tensor)->trace == 0) require(graph_->name, tensor->device());
  return parameter(spec_of(*tensor), is_number(*tensor));
}

Tensors Trace::parameters_for(std::span<const Operand> arguments) {
  Tensors parameters;
  for (const Operand& argument : arguments) parameters.push_back(parameter_for(argument));
  return parameters;
}

ValueId Trace::value_of(std::string_view op, const Tensor& tensor) {
  const TensorState& state = *Access::state(tensor);
  if (state.trace == serial_) return state.value;
  if (const auto found = captured_.find(&state); found != captured_.end()) return found->second;

  const Trace* owner = outer_;
  while (owner != nullptr && owner->serial_ != state.trace) owner = owner->outer_;
  if (owner == nullptr) {
    const TensorState& real = *Access::real(tensor);
    require(op, Access::device(real.link, real.device));
  }
  const ValueId value = graph_->add_value(spec_of(tensor));
  captures_.push_back(tensor);
  return captured_[&state] = value;
}

Tensors Trace::add(GraphNode node, const Tensors& inputs) {
  std::vector<const TensorSpec*> specs;
  specs.reserve(inputs.size());
  for (const Tensor& input : inputs) specs.push_back(input ? &spec_of(input) : nullptr);
  const auto unknown = [](const GraphNode&, InputSpecs) -> Result<Specs> {
    return invalid("there is no such op");
  };
  Result<Specs> outputs = infer(node, specs, unknown);
  if (!outputs.ok()) throw wrong_call(node.name, node.attributes, specs, outputs.status());
  return add(std::move(node), inputs, std::move(*outputs));
}

Tensors Trace::add(GraphNode node, const Tensors& inputs, Specs outputs) {
  if (graph_->nodes.size() == Limits::kMaxGraphSize) {
    throw failure(ErrorCode::kLimitExceeded, "{}: it has over {} ops; a while_loop needs just one",
                  graph_->name, Limits::kMaxGraphSize)
        .error();
  }
  if (node.origin == 0) node.origin = Caller::current().origin;
  node.inputs.clear();
  for (const Tensor& input : inputs) node.inputs.push_back(input ? value_of(node.name, input) : 0);
  Tensors results;
  for (const ValueId output : graph_->append(std::move(node), std::move(outputs)).outputs) {
    results.push_back(tensor_of(output));
  }
  return results;
}

Composite Trace::finish(const Tensors& results) {
  Composite composite{graph_, {}, {}};
  for (const Tensor& result : results) {
    graph_->results.push_back(value_of(graph_->name, result));
    composite.weak.push_back(is_number(result));
  }
  graph_->prune();
  composite.has_effects = graph_->has_effects();

  std::vector<bool> used(graph_->values.size());
  for (const ValueId id : graph_->results) used[id] = true;
  for (const GraphNode& node : graph_->nodes) {
    for (const ValueId id : node.inputs) used[id] = true;
  }
  for (Tensor& capture : captures_) {
    const ValueId id = captured_.at(Access::state(capture).get());
    if (!used[id]) continue;
    graph_->parameters.push_back(id);
    composite.captures.push_back(std::move(capture));
  }
  return composite;
}

bool tracing() { return Trace::current() != nullptr; }

Composite trace(std::string_view name, std::span<const Operand> arguments, const Body& body) {
  Trace trace(name);
  return trace.finish(body(trace.parameters_for(arguments)));
}

Tensors pick(const Tensors& values, std::span<const ValueId> ids) {
  Tensors picked;
  picked.reserve(ids.size());
  for (const ValueId id : ids) picked.push_back(values[id]);
  return picked;
}

Tensors replay(const Graph& graph, const Tensors& arguments) {
  Tensors values(graph.values.size());
  for (std::size_t n = 0; n < arguments.size(); ++n) values[graph.parameters[n]] = arguments[n];
  for (const GraphNode& node : graph.nodes) {
    Tensors outputs =
        Trace::current()->add(node, pick(values, node.inputs), graph.specs_of(node.outputs));
    for (std::size_t n = 0; n < outputs.size(); ++n)
      values[node.outputs[n]] = std::move(outputs[n]);
  }
  return values;
}

Tensors replay(const Composite& composite, Tensors arguments) {
  arguments.append_range(composite.captures);
  Tensors results = pick(replay(*composite.graph, arguments), composite.graph->results);
  for (std::size_t n = 0; n < results.size(); ++n) {
    if (composite.weak[n]) results[n] = as_number(results[n]);
  }
  return results;
}

void refuse_while_tracing(std::string_view what) {
  if (!tracing()) return;
  throw invalid(
      "a function that is being traced can't {}: it is only recorded now, and runs later on one "
      "worker",
      what)
      .error();
}

void refuse_traced() {
  throw invalid(
      "a tensor was made while a function was traced, and has no value outside that trace; return "
      "it from the function")
      .error();
}

}  // namespace opchain::detail
