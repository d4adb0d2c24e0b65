// A device whose ops never end inside enqueue(), as on a GPU.
#pragma once

#include <cstdint>
#include <memory>

#include "daemon/devices/device.h"

namespace opchain::testing {

// Runs each op on `inner`, from another thread, after a delay of up to 200 µs drawn from `seed`.
// Nothing is read or written before that, so a caller that doesn't wait for the event is found out.
std::unique_ptr<daemon::Device> make_delayed_device(std::unique_ptr<daemon::Device> inner,
                                                    std::uint64_t seed);

}  // namespace opchain::testing
