// The real CPU device, on memory whose misuse is noticed.
#pragma once

#include "daemon/devices/device.h"

namespace opchain::fuzz {

// All of them share one pool and one kernel cache, so an input compiles only what is new. A private
// heap takes each buffer from the allocator that AddressSanitizer watches. A shareable one is the
// device's own.
std::unique_ptr<daemon::Device> make_guarded_device();

}  // namespace opchain::fuzz
