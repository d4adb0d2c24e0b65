// Calls of the ops that a worker's plugins bring.
#include <algorithm>

#include "client/src/apply.h"
#include "client/src/context.h"
#include "client/src/graph/trace.h"
#include "client/src/issue.h"
#include "core/limits.h"
#include "core/text.h"

namespace opchain {

using namespace detail;

namespace {

std::size_t count_outputs(const std::string& name, std::size_t inputs, const Device& device) {
  std::string known;
  for (const CustomOpInfo& op : device.custom_ops()) {
    known += (known.empty() ? "" : ", ") + op.name;
    if (op.name != name) continue;
    if (op.inputs == inputs) return op.outputs;
    throw invalid("{}: takes {} inputs, not {}", name, op.inputs, inputs).error();
  }
  throw failure(ErrorCode::kNotFound, "worker {} has no custom op {}; its plugins bring {}",
                device.worker(), quote(name), known.empty() ? "none" : known)
      .error();
}

// Only the worker has the shape function, and it applies that to any graph that is defined.
Specs ask_for_specs(GraphNode node, const Tensors& inputs, std::size_t outputs,
                    const Device& device) {
  Graph graph;
  std::vector<const TensorSpec*> specs;
  for (const Tensor& input : inputs) {
    graph.parameters.push_back(graph.add_value(*specs.emplace_back(&spec_of(input))));
  }
  node.inputs = graph.parameters;
  graph.results = graph.append(node, Specs(outputs)).outputs;

  const std::shared_ptr<TensorState> handle = Access::new_state(device);
  TensorState* const output = handle.get();
  const auto answer = std::make_shared<Answer>();
  const auto future = std::make_shared<FutureValue<void>>(context_of(*output->link));
  submit(*output->link, {.name = "define",
                         .device = output->device,
                         .outputs = {&output, 1},
                         .graph = &graph,
                         .order = Issue::Order::kOutside,
                         .reply =
                             [answer, future](Answer given) {
                               *answer = std::move(given);
                               resolve(*future, answer->status);
                             },
                         .urgent = true});
  try {
    Future<void>(future).get();
  } catch (const Error& error) {
    throw wrong_call(node.name, {}, specs, Status(error));
  }
  Specs results;
  for (const TensorInfo& info : answer->specs) results.push_back(TensorSpec::of(info));
  return results;
}

}  // namespace

std::vector<Tensor> custom_op(const std::string& name, const std::vector<Operand>& operands,
                              const Shape& integers, const Device& device) {
  const std::size_t outputs = count_outputs(name, operands.size(), device);
  if (integers.size() > Limits::kMaxRank) {
    throw invalid("{}: a custom op takes at most {} integers", name, Limits::kMaxRank).error();
  }
  const Attributes attributes{.shape = Dims(integers.begin(), integers.end())};
  Trace* const trace = Trace::current();
  if (trace == nullptr) {
    return apply_many({name, name, outputs, &attributes, &device}, operands);
  }
  trace->require(name, device);
  Tensors inputs;
  for (const Operand& operand : operands) inputs.push_back(traced(operand));
  const GraphNode node{.name = name, .attributes = attributes, .kind = NodeKind::kCustom};
  return trace->add(node, inputs, ask_for_specs(node, inputs, outputs, device));
}

std::vector<Tensor> custom_op(const std::string& name, const std::vector<Operand>& operands,
                              const Shape& integers) {
  for (const Operand& operand : operands) {
    if (const Tensor* const tensor = Access::tensor(operand)) {
      return custom_op(name, operands, integers, tensor->device());
    }
  }
  throw invalid("{}: it needs a tensor or a device", printable(name)).error();
}

}  // namespace opchain
