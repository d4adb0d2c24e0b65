// Pointwise ops and matmul by name, for Python's operators and functions alike.
#pragma once

#include "client/python/src/array.h"

namespace opchain::python {

void bind_operators(nb::class_<Array>& tensor);

}  // namespace opchain::python
