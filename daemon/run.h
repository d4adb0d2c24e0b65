// A worker process from its arguments to its exit.
#pragma once

#include <functional>
#include <memory>

#include "daemon/devices/device.h"

namespace opchain::daemon {

// Returns the exit status.
int run(int argc, const char* const* argv,
        const std::function<std::unique_ptr<Device>(const DeviceOptions&)>& make_device);

}  // namespace opchain::daemon
