#include "daemon/devices/cpu/host_heap.h"

#include "daemon/devices/cpu/slab_pool.h"

namespace opchain::daemon {
namespace {

// Address space, not memory.
constexpr std::size_t kFirstMediumArenaBytes = 8 * kMiB;
constexpr std::size_t kFirstLargeArenaBytes = 512 * kMiB;

class HostHeap final : public Heap {
 public:
  explicit HostHeap(Sharing sharing)
      : large_(sharing == Sharing::kShareable ? Backing::kSharedFile : Backing::kHugePages,
               kFirstLargeArenaBytes) {}

  std::byte* allocate(std::size_t bytes) override {
    return bytes <= SlabPool::kMaxBytes ? small_.allocate(bytes) : pages_for(bytes).allocate(bytes);
  }

  void release(std::byte* data, std::size_t bytes) override {
    if (bytes <= SlabPool::kMaxBytes) {
      small_.release(data, bytes);
    } else {
      pages_for(bytes).release(data, bytes);
    }
  }

  std::size_t pooled_bytes() const override {
    return small_.warm_bytes() + medium_.warm_bytes() + large_.warm_bytes();
  }

  void trim(std::size_t keep_bytes) override {
    small_.trim(keep_bytes);
    medium_.trim(keep_bytes - small_.warm_bytes());
    large_.trim(keep_bytes - small_.warm_bytes() - medium_.warm_bytes());
  }

  std::optional<SharedRegion> locate(const std::byte* data) const override {
    return large_.locate(data);
  }

 private:
  PagePool& pages_for(std::size_t bytes) { return bytes < kLargeBufferBytes ? medium_ : large_; }

  SlabPool small_;
  // Apart from the large, so that a session with a few modest tensors doesn't hold a huge page.
  PagePool medium_{Backing::kSmallPages, kFirstMediumArenaBytes};
  PagePool large_;
};

}  // namespace

std::unique_ptr<Heap> make_host_heap(Sharing sharing) {
  return std::make_unique<HostHeap>(sharing);
}

}  // namespace opchain::daemon
