// What this process may use, by its affinity mask, its cgroup (v1 or v2) and the machine.
#pragma once

#include <cstddef>

namespace opchain {

// At least 1.
std::size_t available_cpus();
// The part of the available memory that workers take for tensors unless told otherwise.
std::size_t default_memory_limit_bytes();

}  // namespace opchain
