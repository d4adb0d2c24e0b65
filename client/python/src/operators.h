// Pointwise ops and matmul by name, for Python's operators and functions alike.
#pragma once

#include <span>

#include "client/python/src/array.h"
#include "core/ops/registry.h"

namespace opchain::python {

TensorObject compute(const OpDef& op, std::span<const nb::handle> arguments);

void bind_operators(nb::class_<Array>& tensor);

}  // namespace opchain::python
