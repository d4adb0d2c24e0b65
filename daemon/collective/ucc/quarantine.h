// Keeps buffers out of reuse for longer than their engine lasts.
#pragma once

#include <functional>

#include "core/loop.h"
#include "daemon/runtime/groups.h"

namespace opchain::daemon::ucc {

// On the loop's thread, where it drops the holds once `safe` is true. If the loop or the worker
// goes first, they are never dropped.
void quarantine(Loop& loop, Buffers buffers, std::function<bool()> safe);

}  // namespace opchain::daemon::ucc
