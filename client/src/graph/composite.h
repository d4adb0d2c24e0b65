// Sends graphs to workers, and calls them there.
#pragma once

#include "client/src/graph/trace.h"

namespace opchain::detail {

// Ends the outermost trace, and defines its graph on its device.
Composite define(Trace& trace, const Tensors& results);

// What `body` gives. Unless this thread is tracing already, it is traced and run as one op.
Tensors as_one_op(std::string_view name, std::span<const Operand> arguments, const Body& body);

// Appends what a function's trace depends on in these arguments.
void append_signature(std::span<const Operand> arguments, std::string& signature);

}  // namespace opchain::detail
