// The two ways to begin a fetch. For both, `how` gives the op's order and guard.
#pragma once

#include "client/src/issue.h"

namespace opchain::detail {

// Gets the export, whose spec is then known, on the I/O thread.
using Exported = std::function<void(Result<std::shared_ptr<TensorState>>)>;

// Holds the tensor on its worker, so that it can be fetched in any number of calls.
void start_export(TensorState& tensor, Issue how, Exported done);

// Has the data come back on the session's stream, which costs one round trip. A good answer has one
// spec, and its bytes. It does nothing, and gives false, unless the tensor is known to be small and
// the stream has room.
bool try_fetch_inline(TensorState& tensor, Issue how, Reply done);

}  // namespace opchain::detail
