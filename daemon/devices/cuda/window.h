// The GPU memory behind a Window. The driver counts the processes that map it, so it goes only with
// the last, and it is an allocation of its own, so none of them sees a tensor beside it.
#pragma once

#include "daemon/devices/cuda/context.h"
#include "daemon/devices/device.h"

namespace opchain::daemon::cuda {

// Limits::kIpcWindowBytes that the context's GPU can read and write. Any thread may destroy it,
// when no work uses it any more.
class Region {
 public:
  // Uninitialised.
  static Result<std::shared_ptr<Region>> create(Context& context, Sharing sharing);
  // From share() in any process. The caller keeps the descriptor.
  static Result<std::shared_ptr<Region>> import(Context& context, int descriptor);

  Region(Context& context, CUmemGenericAllocationHandle memory)
      : context_(context), memory_(memory) {}
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  std::byte* data() const { return pointer(start_); }
  // As Window::share().
  int share() const;

 private:
  static Result<std::shared_ptr<Region>> map(Context& context, CUmemGenericAllocationHandle memory);

  Context& context_;
  const CUmemGenericAllocationHandle memory_;
  CUdeviceptr start_ = 0;
  bool mapped_ = false;
};

}  // namespace opchain::daemon::cuda
