// Finds the node's GPUs. No CUDA header is needed for this, and a build without them has it too.
#pragma once

#include <vector>

#include "daemon/devices/device.h"

namespace opchain::daemon {

struct CudaDevices {
  std::vector<std::unique_ptr<Device>> devices;
  // For people: the driver's version, and any GPUs that were passed over.
  std::string description;
};

// Those with the driver's numbers in `ordinals`, or else all that can be used. None is open yet. It
// fails, with the reason, rather than give none or fewer than were asked for.
Result<CudaDevices> find_cuda_devices(const std::vector<int>& ordinals,
                                      const DeviceOptions& options);

}  // namespace opchain::daemon
