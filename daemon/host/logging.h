// The worker's log, on standard error: one line for each record, whatever bytes its message holds.
#pragma once

#include "daemon/config/config.h"

namespace opchain::daemon {

// Before any other thread starts. In the JSON format, each line that libraries and plugins write to
// `stderr` or std::cerr becomes a record too.
void start_logging(const Config& config);

// Once the listeners are bound, as a worker without a name goes by its address.
void name_logger(const Config& config);

}  // namespace opchain::daemon
