// Between tensors and the arrays of other libraries in this process.
#pragma once

#include "client/python/src/array.h"

namespace opchain::python {

void bind_exchange(nb::module_& module, nb::class_<Array>& tensor);

}  // namespace opchain::python
