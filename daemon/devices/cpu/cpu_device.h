// The host's processors as a device.
#pragma once

#include <cstddef>
#include <memory>

#include "daemon/devices/device.h"

namespace opchain::daemon {

// Large ops run on a pool of `options.threads`. No result depends on that number.
std::unique_ptr<Device> make_cpu_device(const DeviceOptions& options);

}  // namespace opchain::daemon
