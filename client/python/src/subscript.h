// x[key] and x[key] = values, by NumPy's rules.
#pragma once

#include "client/python/src/casters.h"

namespace opchain::python {

TensorObject get_item(nb::handle self, nb::handle key);
void set_item(nb::handle self, nb::handle key, TensorLike values);

// Throws if the key has an array in it.
Index basic_index(nb::handle key);

}  // namespace opchain::python
