// The code of each pointwise op.
#pragma once

#include <span>

#include "daemon/compiler/vector_builder.h"

namespace opchain::daemon {

// Applies `node` to `values`, which are the graph's values before it.
Value emit_node(VectorBuilder& builder, const Node& node, std::span<const Value> values);

}  // namespace opchain::daemon
