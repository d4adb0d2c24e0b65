#include "client/src/apply.h"

#include <algorithm>

#include "client/src/graph/numbers.h"
#include "client/src/issue.h"
#include "core/limits.h"
#include "core/ops/registry.h"

namespace opchain::detail {
namespace {

template <class T>
using Few = absl::InlinedVector<T, 4>;

// Fills in the output's spec by the worker's own rule, or throws.
void infer_output(std::string_view name, const Attributes& attributes, InputSpecs specs,
                  TensorState& output) {
  const OpDef& op = *find_op(name);
  Inferred inferred;
  if (const Status status = infer(op, attributes, specs, inferred); !status.ok()) {
    throw wrong_call(name, attributes, specs, status);
  }
  if (op.kind != OpKind::kPositions) output.describe(std::move(inferred.output));
}

// An op's operands, as the wire has them.
struct Inputs {
  Inputs(std::string_view name, std::span<const Operand> operands, const Attributes* given)
      : attributes(given) {
    if (operands.size() > Limits::kMaxOperands) {
      throw invalid("{}: an op has at most {} inputs", name, Limits::kMaxOperands).error();
    }
    for (const Operand& operand : operands) {
      if (Access::tensor(operand) == nullptr) {
        add_scalar(Access::scalar(operand));
      } else {
        add_tensor(name, Access::real(*Access::tensor(operand)),
                   Access::expiring(operand) != nullptr);
      }
    }
  }

  void add_scalar(const Scalar& scalar) {
    if (!with_scalars) {
      with_scalars = std::make_unique<Attributes>(attributes ? *attributes : kNoAttributes);
      attributes = with_scalars.get();
    }
    with_scalars->scalars.push_back(scalar);
    states.push_back(nullptr);
    specs.push_back(nullptr);
  }

  void add_tensor(std::string_view name, const std::shared_ptr<TensorState>& input, bool expires) {
    if (first == nullptr) first = input.get();
    if (input->link != first->link || input->device != first->device) [[unlikely]] {
      require_device(name, *input, Access::device(first->link, first->device));
    }
    states.push_back(input.get());
    specs.push_back(input->known_spec());
    described = described && specs.back() != nullptr;
    if (expires && input.use_count() == 1) release.push_back(input.get());
  }

  Issue issue(std::string_view name, std::uint32_t device,
              std::span<TensorState* const> outputs) const {
    return {name, device, states, outputs, release, attributes};
  }

  Few<TensorState*> states;
  Few<const TensorSpec*> specs;
  Few<TensorState*> release;
  const Attributes* attributes;
  std::unique_ptr<Attributes> with_scalars;
  const TensorState* first = nullptr;
  bool described = true;
};

void expire(std::span<const Operand> operands) {
  for (const Operand& operand : operands) {
    if (Tensor* const expiring = Access::expiring(operand)) *expiring = Tensor();
  }
}

}  // namespace

Error wrong_call(std::string_view name, const Attributes& attributes, InputSpecs specs,
                 const Status& fault) {
  ErrorDetails details = fault.details();
  details.message = describe_call(name, attributes, specs) + ": " + details.message;
  details.op = name;
  return Status(std::move(details)).error();
}

Tensor apply(std::string_view name, std::span<const Operand> operands,
             const Attributes* attributes) {
  if (Trace* const trace = Trace::current()) [[unlikely]] {
    return record(*trace, name, operands, attributes ? *attributes : kNoAttributes);
  }
  const Inputs inputs(name, operands, attributes);
  if (inputs.first == nullptr) throw invalid("{}: it needs at least one tensor", name).error();

  // Downstream of a shape that isn't known yet, only the worker can check the call.
  auto result = std::make_shared<TensorState>(inputs.first->link, inputs.first->device);
  TensorState* const output = result.get();
  if (inputs.described) {
    infer_output(name, inputs.attributes ? *inputs.attributes : kNoAttributes, inputs.specs,
                 *output);
  }
  submit(*output->link, inputs.issue(name, output->device, {&output, 1}));
  expire(operands);
  return Access::tensor(std::move(result));
}

std::vector<Tensor> apply_many(const OtherOp& op, std::span<const Operand> operands) {
  const Inputs inputs(op.shown_name, operands, op.attributes);
  const Device device =
      op.device != nullptr ? *op.device : Access::device(inputs.first->link, inputs.first->device);
  if (inputs.first != nullptr) require_device(op.shown_name, *inputs.first, device);
  std::vector<Tensor> results;
  results.reserve(op.outputs);
  Few<TensorState*> outputs;
  while (results.size() < op.outputs) {
    results.push_back(Access::tensor(Access::new_state(device)));
    outputs.push_back(Access::state(results.back()).get());
  }
  Issue issue = inputs.issue(op.name, Access::index(device), outputs);
  issue.guarded = op.guarded;
  issue.turns = op.turns;
  submit(*Access::link(device), std::move(issue));
  expire(operands);
  return results;
}

Tensor create(std::string_view name, const Attributes& attributes, const Device& device) {
  if (Trace* const trace = Trace::current()) {
    trace->require(name, device);
    return record(*trace, name, {}, attributes);
  }
  std::shared_ptr<TensorState> result = Access::new_state(device);
  TensorState* const output = result.get();
  infer_output(name, attributes, {}, *output);
  submit(
      *output->link,
      {.name = name, .device = output->device, .outputs = {&output, 1}, .attributes = &attributes});
  return Access::tensor(std::move(result));
}

}  // namespace opchain::detail
