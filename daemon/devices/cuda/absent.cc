// For a build without the CUDA Toolkit.
#include "daemon/devices/cuda/cuda_devices.h"

namespace opchain::daemon {

Result<CudaDevices> find_cuda_devices(const std::vector<int>& /*ordinals*/,
                                      const DeviceOptions& /*options*/) {
  return failure(ErrorCode::kNotFound, "this opchaind was built without the CUDA Toolkit");
}

}  // namespace opchain::daemon
