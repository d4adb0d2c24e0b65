// A session's host memory.
#pragma once

#include <memory>

#include "core/limits.h"
#include "daemon/devices/device.h"

namespace opchain::daemon {

// From this size on, a buffer that isn't shared gets huge pages.
inline constexpr std::size_t kLargeBufferBytes = 256 * kKiB;

// It maps nothing until the first allocation, and unmaps everything when it is destroyed.
std::unique_ptr<Heap> make_host_heap(Sharing sharing);

}  // namespace opchain::daemon
