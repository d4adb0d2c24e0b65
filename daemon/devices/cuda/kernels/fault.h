// How a kernel says that its op has failed. It is shared with the kernels' own source.
#pragma once

#include <cstdint>

namespace opchain::daemon::cuda {

// In pinned host memory, and zero when the op begins. Plain stores reach it, but not atomics.
struct Fault {
  std::uint64_t raised;
  // For the job's message.
  std::int64_t details[3];
};

}  // namespace opchain::daemon::cuda
