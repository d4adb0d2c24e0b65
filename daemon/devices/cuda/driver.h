// The CUDA driver, which is loaded at run time so that the worker also starts without one.
#pragma once

#include <cuda.h>

#include "core/status.h"

namespace opchain::daemon::cuda {

// All that the worker calls. cuda.h maps each name to the version that it declares.
// clang-format off
#define OPCHAIN_DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString) \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetUuid) \
  X(cuDeviceGetAttribute) X(cuDeviceTotalMem) X(cuDeviceCanAccessPeer) \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxSetCurrent) \
  X(cuStreamCreateWithPriority) X(cuStreamDestroy) X(cuStreamWaitEvent) \
  X(cuStreamBeginCapture) X(cuStreamEndCapture) \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize) \
  X(cuMemPoolCreate) X(cuMemPoolDestroy) X(cuMemPoolSetAttribute) X(cuMemPoolSetAccess) \
  X(cuMemPoolTrimTo) X(cuMemAllocFromPoolAsync) X(cuMemFreeAsync) \
  X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemcpyAsync) X(cuMemcpyPeerAsync) X(cuMemsetD8Async) \
  X(cuMemGetAllocationGranularity) X(cuMemCreate) X(cuMemRelease) X(cuMemAddressReserve) \
  X(cuMemAddressFree) X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess) \
  X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle) \
  X(cuModuleLoadDataEx) X(cuModuleUnload) X(cuModuleGetFunction) X(cuLaunchKernel) \
  X(cuGraphCreate) X(cuGraphDestroy) X(cuGraphAddKernelNode) X(cuGraphAddChildGraphNode) \
  X(cuGraphInstantiateWithFlags) X(cuGraphExecDestroy) X(cuGraphExecKernelNodeSetParams) \
  X(cuGraphLaunch)
// clang-format on

// The members have the functions' own names, so that a call reads as it does in the manual.
struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OPCHAIN_DECLARE(name) decltype(&::name) name = nullptr;
  OPCHAIN_DRIVER_FUNCTIONS(OPCHAIN_DECLARE)
#undef OPCHAIN_DECLARE

  // Such as 13000.
  int version = 0;

  // Loads and initialises it. It is never unloaded.
  static Result<Driver> load();

  // Such as "CUDA_ERROR_OUT_OF_MEMORY (out of memory)".
  std::string describe(CUresult result) const;
};

// Under unified addressing, device and pinned memory share the host's address space.
inline CUdeviceptr address(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }
inline std::byte* pointer(CUdeviceptr data) {
  return reinterpret_cast<std::byte*>(data);  // NOLINT(*-int-to-ptr)
}

}  // namespace opchain::daemon::cuda
