// The one path of every tensor op: check the call, name the result, and queue it.
#pragma once

#include <opchain/ops.h>

#include "client/src/issue.h"
#include "core/ops/attributes.h"
#include "core/ops/registry.h"

namespace opchain::detail {

// The result lives with the operands.
Tensor apply(std::string_view name, std::span<const Operand> operands,
             const Attributes* attributes = nullptr);

// An op that the registry lacks. Its outputs' specs are left unknown.
struct OtherOp {
  std::string_view name;
  std::string_view shown_name;
  std::size_t outputs;
  const Attributes* attributes = nullptr;
  // If null, that of the operands.
  const Device* device = nullptr;
  bool guarded = false;
  std::span<const Issue::Turn> turns = {};
};
std::vector<Tensor> apply_many(const OtherOp& op, std::span<const Operand> operands);

// The error of a call that `fault` is wrong with.
Error wrong_call(std::string_view name, const Attributes& attributes, InputSpecs specs,
                 const Status& fault);

// Waits until it is known. The reference lasts as long as the tensor.
const TensorSpec& spec_of(const Tensor& tensor);

// Copies host memory of any strides to the device.
Tensor upload(const TensorView& source, const Device& device);

// For an op without operands.
Tensor create(std::string_view name, const Attributes& attributes, const Device& device);

}  // namespace opchain::detail
