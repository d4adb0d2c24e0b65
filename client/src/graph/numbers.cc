#include "client/src/graph/numbers.h"

#include <algorithm>

#include "client/src/ops/compose.h"

namespace opchain::detail {
namespace {

Tensor add_op(Trace& trace, std::string_view name, const Tensors& inputs, Attributes attributes) {
  return trace.add({std::string(name), std::move(attributes)}, inputs)[0];
}

// A number that doesn't fit an integer dtype fails the op, where a scalar would have been refused
// at the call.
Tensor convert_number(Trace& trace, Tensor number, DType dtype) {
  const DType own = number.dtype();
  if (own == dtype) return number;
  number = as_number(number, false);
  if (kind_of(dtype) != Kind::kInteger || own == DType::kBool) return astype(number, dtype);
  const int bits = (8 * static_cast<int>(item_size(dtype))) - (is_signed(dtype) ? 1 : 0);
  if (kind_of(own) == Kind::kReal) {
    const double end = std::ldexp(1.0, bits);
    const Tensor fits = (trunc(number) >= (is_signed(dtype) ? -end : 0)) & (number < end);
    return astype(number, dtype) *
           add_op(trace, "bounded", {astype(fits, dtype), {}, {}}, {.scalars = {1, 1}});
  }
  const std::int64_t most = bits >= 63 ? INT64_MAX : (std::int64_t{1} << bits) - 1;
  const std::int64_t least = is_signed(dtype) && is_signed(own) ? -most - 1 : 0;
  return astype(add_op(trace, "bounded", {number, {}, {}}, {.scalars = {least, most}}), dtype);
}

// For a pointwise op that has other tensors too.
void promote_numbers(Trace& trace, const OpDef& op, const Attributes& attributes, Tensors& inputs) {
  Attributes as_scalars{.dtype = attributes.dtype};
  std::vector<const TensorSpec*> specs;
  auto scalar = attributes.scalars.begin();
  for (const Tensor& input : inputs) {
    specs.push_back(input && !is_number(input) ? &spec_of(input) : nullptr);
    if (specs.back() == nullptr)
      as_scalars.scalars.push_back(input ? stand_in_for(input) : *scalar++);
  }
  Inferred inferred;
  if (const Status fault = infer(op, as_scalars, specs, inferred); !fault.ok()) {
    throw wrong_call(op.name, as_scalars, specs, fault);
  }
  // Integers are compared exactly, whatever their dtypes.
  if (op.typing == Typing::kCompare && kind_of(inferred.compute) == Kind::kInteger) return;
  for (std::size_t n = 0; n < inputs.size(); ++n) {
    if (!inputs[n] || !is_number(inputs[n])) continue;
    const DType dtype = operand_dtype(op, n, inputs[n].dtype(), inferred.compute);
    inputs[n] = convert_number(trace, inputs[n], dtype);
  }
}

}  // namespace

Tensor as_number(const Tensor& traced, bool number) {
  const TensorState& own = *Access::state(traced);
  if (own.weak == number) return traced;
  auto state = std::make_shared<TensorState>(nullptr, 0);
  state->describe(own.spec);
  state->trace = own.trace;
  state->value = own.value;
  state->weak = number;
  return Access::tensor(std::move(state));
}

Scalar stand_in_for(const Tensor& number) {
  const Kind kind = kind_of(number.dtype());
  if (kind == Kind::kReal) return 1.0;
  return kind == Kind::kInteger ? Scalar(1) : Scalar(true);
}

Tensor settle(const Tensor& number, const TensorSpec& spec) {
  return broadcast_to(astype(number, spec.dtype), spec.info().shape);
}

Tensor traced(const Operand& operand) {
  if (const Tensor* const tensor = Access::tensor(operand)) return *tensor;
  const Scalar& value = Access::scalar(operand);
  return as_number(
      add_op(*Trace::current(), "full", {}, {.dtype = dtype_of(value), .scalars = {value}}));
}

Tensor record(Trace& trace, std::string_view name, std::span<const Operand> operands,
              Attributes attributes) {
  Tensors inputs;
  std::size_t numbers = 0;
  std::size_t tensors = 0;
  for (const Operand& operand : operands) {
    const Tensor* const tensor = Access::tensor(operand);
    inputs.push_back(tensor == nullptr ? Tensor() : *tensor);
    if (tensor == nullptr) {
      attributes.scalars.push_back(Access::scalar(operand));
    } else {
      ++(is_number(*tensor) ? numbers : tensors);
    }
  }
  const OpDef& op = *find_op(name);
  if (numbers == 0 || op.kind != OpKind::kPointwise) {
    return add_op(trace, name, inputs, std::move(attributes));
  }
  if (op.typing == Typing::kCast) {
    return as_number(convert_number(trace, inputs[0], *attributes.dtype), false);
  }
  if (tensors > 0) {
    promote_numbers(trace, op, attributes, inputs);
  } else if (op.typing <= Typing::kBoolAsInt8) {
    // Among numbers, true + true is 2.
    for (Tensor& input : inputs) {
      if (input && input.dtype() == DType::kBool)
        input = convert_number(trace, input, DType::kInt64);
    }
  }
  const Tensor result = add_op(trace, name, inputs, std::move(attributes));
  return tensors > 0 ? result : as_number(result);
}

}  // namespace opchain::detail
