// Holding a tensor on its worker, so that it can be fetched in any number of calls.
#pragma once

#include "client/src/issue.h"

namespace opchain::detail {

// Gets the export, whose spec is then known, on the I/O thread.
using Exported = std::function<void(Result<std::shared_ptr<TensorState>>)>;

// `how` gives the op's order and guard.
void start_export(TensorState& tensor, Issue how, Exported done);

}  // namespace opchain::detail
