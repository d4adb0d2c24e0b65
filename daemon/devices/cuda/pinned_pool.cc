#include "daemon/devices/cuda/pinned_pool.h"

#include <bit>

#include "core/limits.h"

namespace opchain::daemon::cuda {
namespace {

constexpr std::size_t kLeastBytes = 256;
constexpr std::size_t kSlabBytes = 1 * kMiB;

}  // namespace

PinnedPool::~PinnedPool() {
  if (context_.health().ok()) trim(0);
}

Result<std::shared_ptr<std::byte>> PinnedPool::take(std::size_t bytes) {
  bytes = std::bit_ceil(std::max(bytes, kLeastBytes));
  const std::lock_guard lock(mutex_);
  std::vector<std::byte*>& spares = spares_[bytes];
  if (spares.empty()) {
    const std::size_t whole = std::max(bytes, kSlabBytes);
    void* slab = nullptr;
    OPCHAIN_RETURN_IF_FAILED(
        context_.check(context_.enter().cuMemHostAlloc(&slab, whole, CU_MEMHOSTALLOC_DEVICEMAP),
                       "cuMemHostAlloc"));
    slabs_.push_back(slab);
    slab_bytes_ += whole;
    for (std::size_t at = 0; at < whole; at += bytes) {
      spares.push_back(static_cast<std::byte*>(slab) + at);
    }
  }
  std::byte* const data = spares.back();
  spares.pop_back();
  ++in_use_;
  return std::shared_ptr<std::byte>(data, [this, bytes](std::byte* returned) {
    const std::lock_guard again(mutex_);
    spares_[bytes].push_back(returned);
    --in_use_;
  });
}

void PinnedPool::trim(std::size_t keep_bytes) {
  std::unique_lock lock(mutex_);
  if (in_use_ > 0 || slab_bytes_ <= keep_bytes) return;
  const std::vector<void*> slabs = std::exchange(slabs_, {});
  slab_bytes_ = 0;
  spares_.clear();
  lock.unlock();
  for (void* const slab : slabs) context_.enter().cuMemFreeHost(slab);
}

}  // namespace opchain::daemon::cuda
