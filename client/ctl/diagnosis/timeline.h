// Workers' traces as one timeline, in the JSON trace-event format that Perfetto reads.
#pragma once

#include <functional>
#include <span>

#include "client/ctl/diagnosis/worker_trace.h"

namespace opchain::ctl {

// Passes the document to `write` in pieces.
void write_timeline(std::span<const WorkerTrace> traces,
                    const std::function<void(std::string_view)>& write);

}  // namespace opchain::ctl
