// What `publish` and `save` do, whether as ops or as nodes of a graph.
#pragma once

#include "daemon/runtime/ops/placement.h"

namespace opchain::daemon {

Status publish(Op& op, const std::string& name, HeldTensor value);

// The attributes and the tensors must last until `saved` is done.
void start_saving(Op& op, const Attributes& attributes, const Views& tensors, Completion& saved);

}  // namespace opchain::daemon
