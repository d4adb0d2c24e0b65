// Small pinned buffers, for what ops exchange with the host. Pinning takes about a millisecond.
#pragma once

#include <map>
#include <vector>

#include "daemon/devices/cuda/context.h"

namespace opchain::daemon::cuda {

// Thread-safe, and outlives its buffers.
class PinnedPool {
 public:
  explicit PinnedPool(Context& context) : context_(context) {}
  ~PinnedPool();

  // Kernels can address it too.
  Result<std::shared_ptr<std::byte>> take(std::size_t bytes);
  // If none is in use, and it has more than that. It may wait for the GPU.
  void trim(std::size_t keep_bytes);

 private:
  Context& context_;
  std::mutex mutex_;
  std::vector<void*> slabs_;
  std::size_t slab_bytes_ = 0;
  std::size_t in_use_ = 0;
  // By size, which is a power of two.
  std::map<std::size_t, std::vector<std::byte*>> spares_;
};

}  // namespace opchain::daemon::cuda
