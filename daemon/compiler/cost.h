// A guess at a kernel's speed, which decides where it runs and how large its tiles are.
#pragma once

#include "daemon/compiler/kernel_spec.h"

namespace opchain::daemon {

// The time per element, where a dense float32 addition takes 1: about a quarter of a nanosecond.
std::int64_t cost(const KernelSpec& spec);

}  // namespace opchain::daemon
