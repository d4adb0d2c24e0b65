// The one path of every tensor op: check the call, name the result, and queue it.
#pragma once

#include <opchain/ops.h>

#include "core/ops/attributes.h"

namespace opchain::detail {

// The result lives with the operands.
Tensor apply(std::string_view name, std::span<const Operand> operands,
             const Attributes* attributes = nullptr);

// For an op without operands.
Tensor create(std::string_view name, const Attributes& attributes, const Device& device);

}  // namespace opchain::detail
