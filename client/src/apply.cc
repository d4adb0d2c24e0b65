#include "client/src/apply.h"

#include <algorithm>

#include "client/src/issue.h"
#include "core/limits.h"
#include "core/ops/registry.h"

namespace opchain::detail {
namespace {

const Attributes kNoAttributes;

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
  if (operands.size() > Limits::kMaxOperands) {
    throw invalid("{}: an op has at most {} inputs", name, Limits::kMaxOperands).error();
  }
  Few<TensorState*> inputs;
  Few<const TensorSpec*> specs;
  Few<TensorState*> release;
  std::unique_ptr<Attributes> with_scalars;
  const TensorState* first = nullptr;
  bool described = true;

  for (const Operand& operand : operands) {
    if (Access::tensor(operand) == nullptr) {
      if (!with_scalars) {
        with_scalars = std::make_unique<Attributes>(attributes ? *attributes : kNoAttributes);
        attributes = with_scalars.get();
      }
      with_scalars->scalars.push_back(Access::scalar(operand));
      inputs.push_back(nullptr);
      specs.push_back(nullptr);
      continue;
    }
    const std::shared_ptr<TensorState>& input = Access::state(*Access::tensor(operand));
    if (first == nullptr) first = input.get();
    if (input->link != first->link || input->device != first->device) [[unlikely]] {
      require_device(name, *input, Access::device(first->link, first->device));
    }
    inputs.push_back(input.get());
    specs.push_back(input->known_spec());
    described = described && specs.back() != nullptr;
    if (Access::expiring(operand) != nullptr && input.use_count() == 1 &&
        std::ranges::find(release, input.get()) == release.end()) {
      release.push_back(input.get());
    }
  }
  if (first == nullptr) throw invalid("{}: it needs at least one tensor", name).error();

  // Downstream of a shape that isn't known yet, only the worker can check the call.
  auto result = std::make_shared<TensorState>(first->link, first->device);
  TensorState* const output = result.get();
  if (described) infer_output(name, attributes ? *attributes : kNoAttributes, specs, *output);
  submit(*output->link, {.name = name,
                         .device = output->device,
                         .inputs = inputs,
                         .outputs = {&output, 1},
                         .release = release,
                         .attributes = attributes});

  for (const Operand& operand : operands) {
    if (Tensor* const expiring = Access::expiring(operand)) *expiring = Tensor();
  }
  return Access::tensor(std::move(result));
}

Tensor create(std::string_view name, const Attributes& attributes, const Device& device) {
  std::shared_ptr<TensorState> result = Access::new_state(device);
  TensorState* const output = result.get();
  infer_output(name, attributes, {}, *output);
  submit(
      *output->link,
      {.name = name, .device = output->device, .outputs = {&output, 1}, .attributes = &attributes});
  return Access::tensor(std::move(result));
}

}  // namespace opchain::detail
