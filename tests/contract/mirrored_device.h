// Lets the suite, whose operands are in host memory, run on a device that has its own.
#pragma once

#include "daemon/devices/device.h"

namespace opchain::testing {

// Each Call copies its operands to `inner`, with their strides and alignment, waits for the op, and
// copies its output back.
std::unique_ptr<daemon::Device> make_mirrored_device(std::unique_ptr<daemon::Device> inner);

}  // namespace opchain::testing
