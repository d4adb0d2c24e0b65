#include "daemon/devices/cuda/driver.h"

#include <dlfcn.h>

namespace opchain::daemon::cuda {

Result<Driver> Driver::load() {
  void* const library = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return failure(ErrorCode::kNotFound, "no driver: {}", ::dlerror());

  Driver driver;
  const char* missing = nullptr;
  const auto bind = [&]<class Pointer>(Pointer& function, const char* symbol) {
    function = reinterpret_cast<Pointer>(::dlsym(library, symbol));
    if (function == nullptr) missing = symbol;
  };
// The list expands each name to its versioned symbol before this quotes it.
#define OPCHAIN_QUOTE(symbol) #symbol
#define OPCHAIN_BIND(name) bind(driver.name, OPCHAIN_QUOTE(name));
  OPCHAIN_DRIVER_FUNCTIONS(OPCHAIN_BIND)
#undef OPCHAIN_BIND
#undef OPCHAIN_QUOTE

  if (driver.cuDriverGetVersion != nullptr) driver.cuDriverGetVersion(&driver.version);
  if (driver.version / 1000 < CUDA_VERSION / 1000) {
    return failure(ErrorCode::kVersionMismatch,
                   "the driver is for CUDA {}, and this build needs {}", driver.version / 1000,
                   CUDA_VERSION / 1000);
  }
  if (missing != nullptr) {
    return failure(ErrorCode::kVersionMismatch, "the driver lacks {}", missing);
  }
  if (const CUresult result = driver.cuInit(0); result != CUDA_SUCCESS) {
    return failure(ErrorCode::kNotFound, "the driver doesn't start: {}", driver.describe(result));
  }
  return driver;
}

std::string Driver::describe(CUresult result) const {
  const char* name = nullptr;
  const char* text = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      cuGetErrorString(result, &text) != CUDA_SUCCESS) {
    return fmt::format("CUDA error {}", static_cast<int>(result));
  }
  return fmt::format("{} ({})", name, text);
}

}  // namespace opchain::daemon::cuda
