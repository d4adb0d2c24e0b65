// The kind of device that the suites run on: TEST_DEVICE is "cpu", as when it is unset, or "cuda".
//
// Every case runs on both, unless it is tagged [cpu] or [gpu]. The simulator leaves out [heavy].
#pragma once

#include <cstdlib>
#include <string_view>

namespace opchain::testing {

inline bool on_gpu() {
  const char* const kind = std::getenv("TEST_DEVICE");
  return kind != nullptr && std::string_view(kind) == "cuda";
}

// Whether the driver is that of tests/simulator, which runs some tens of millions of instructions
// a second. It has so many GPUs.
inline bool on_simulator() { return std::getenv("SIMULATED_GPUS") != nullptr; }

}  // namespace opchain::testing
