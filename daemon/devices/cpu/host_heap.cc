#include "daemon/devices/cpu/host_heap.h"

#include <absl/container/flat_hash_map.h>

#include "daemon/devices/cpu/slab_pool.h"

namespace opchain::daemon {
namespace {

// Address space, not memory.
constexpr std::size_t kFirstMediumArenaBytes = 8 * kMiB;
constexpr std::size_t kFirstLargeArenaBytes = 512 * kMiB;

// The pages of a memfd take several times as long to get as huge ones, which is about what two
// copies to another process cost. So buffers of a size are shared once that much of them has been
// copied.
constexpr std::size_t kCopiesBeforeSharing = 2;
constexpr std::size_t kMaxWatchedSizes = 1024;

class HostHeap final : public Heap {
 public:
  explicit HostHeap(Sharing sharing) : shareable_(sharing == Sharing::kShareable) {}

  std::byte* allocate(std::size_t bytes) override {
    if (bytes <= SlabPool::kMaxBytes) return small_.allocate(bytes);
    return (would_share(bytes) ? shared_ : private_for(bytes)).allocate(bytes);
  }

  void release(std::byte* data, std::size_t bytes) override {
    if (bytes <= SlabPool::kMaxBytes) return small_.release(data, bytes);
    (shared_.contains(data) ? shared_ : private_for(bytes)).release(data, bytes);
  }

  std::size_t pooled_bytes() const override {
    return small_.warm_bytes() + medium_.warm_bytes() + shared_.warm_bytes() + large_.warm_bytes();
  }

  void trim(std::size_t keep_bytes) override {
    // What was sent before a pause says little about what will be after it.
    if (keep_bytes == 0) copied_.clear();
    small_.trim(keep_bytes);
    keep_bytes -= small_.warm_bytes();
    for (PagePool* const pool : {&medium_, &shared_, &large_}) {
      pool->trim(keep_bytes);
      keep_bytes -= pool->warm_bytes();
    }
  }

  std::optional<SharedRegion> locate(const std::byte* data) const override {
    return shared_.locate(data);
  }

  void note_copied(std::size_t buffer_bytes, std::size_t bytes) override {
    if (!shareable_ || buffer_bytes < Limits::kMinBulkBytes) return;
    if (copied_.size() == kMaxWatchedSizes) copied_.clear();
    copied_[buffer_bytes] += bytes;
  }

  bool would_share(std::size_t buffer_bytes) const override {
    const auto found = copied_.find(buffer_bytes);
    return found != copied_.end() && found->second >= kCopiesBeforeSharing * buffer_bytes;
  }

 private:
  PagePool& private_for(std::size_t bytes) { return bytes < kLargeBufferBytes ? medium_ : large_; }

  const bool shareable_;
  SlabPool small_;
  // Apart from the large, so that a session with a few modest tensors doesn't hold a huge page.
  PagePool medium_{Backing::kSmallPages, kFirstMediumArenaBytes};
  PagePool large_{Backing::kHugePages, kFirstLargeArenaBytes};
  PagePool shared_{Backing::kSharedFile, kFirstLargeArenaBytes};
  // By the size of the buffer.
  absl::flat_hash_map<std::size_t, std::size_t> copied_;
};

}  // namespace

std::unique_ptr<Heap> make_host_heap(Sharing sharing) {
  return std::make_unique<HostHeap>(sharing);
}

}  // namespace opchain::daemon
