// The worker's log, on standard error.
#pragma once

#include "daemon/config/config.h"

namespace opchain::daemon {

// Before any other thread starts.
void start_logging(const Config& config);

}  // namespace opchain::daemon
