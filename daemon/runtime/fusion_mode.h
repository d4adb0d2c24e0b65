// Which runs of pointwise ops become one kernel.
#pragma once

#include <cstdint>

namespace opchain::daemon {

enum class Fusion : std::uint8_t {
  kOff,
  kHot,     // Those that have done enough work to pay for compiling it.
  kAlways,  // Whatever their size. It is for comparing results.
};

}  // namespace opchain::daemon
