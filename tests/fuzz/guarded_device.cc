#include "tests/fuzz/guarded_device.h"

#include <sanitizer/asan_interface.h>

#include <new>

#include "daemon/devices/cpu/cpu_device.h"

namespace opchain::fuzz {
namespace {

using daemon::Heap;

// Generated kernels and BLAS have no sanitizer, but what they write past a buffer lands here.
constexpr std::size_t kGuardBytes = 64;
constexpr std::byte kGuard{0xa5};
constexpr std::align_val_t kAlignment{64};

class GuardedHeap final : public Heap {
 public:
  std::byte* allocate(std::size_t bytes) override {
    auto* const block =
        static_cast<std::byte*>(::operator new(bytes + (2 * kGuardBytes), kAlignment));
    std::byte* const data = block + kGuardBytes;
    for (std::byte* const guard : {block, data + bytes}) {
      std::fill_n(guard, kGuardBytes, kGuard);
      ASAN_POISON_MEMORY_REGION(guard, kGuardBytes);
    }
    return data;
  }

  void release(std::byte* data, std::size_t bytes) override {
    static const std::vector<std::byte> whole(kGuardBytes, kGuard);
    std::byte* const block = data - kGuardBytes;
    for (std::byte* const guard : {block, data + bytes}) {
      ASAN_UNPOISON_MEMORY_REGION(guard, kGuardBytes);
      check_invariant(std::equal(whole.begin(), whole.end(), guard),
                      "nothing is written outside a buffer");
    }
    ::operator delete(block, kAlignment);
  }

  std::size_t pooled_bytes() const override { return 0; }
  void trim(std::size_t /*keep_bytes*/) override {}
};

daemon::Device& cpu() {
  // Never destroyed, as LLVM's own statics may have gone by then.
  static daemon::Device* const device = daemon::make_cpu_device({.threads = 2}).release();
  return *device;
}

class GuardedDevice final : public daemon::Device {
 public:
  std::string name() const override { return cpu().name(); }
  std::string description() const override { return cpu().description(); }
  daemon::KernelCounts kernel_counts() const override { return cpu().kernel_counts(); }
  std::unique_ptr<daemon::Stream> make_stream() override { return cpu().make_stream(); }

  std::unique_ptr<Heap> make_heap(daemon::Sharing sharing) override {
    if (sharing == daemon::Sharing::kShareable) return cpu().make_heap(sharing);
    return std::make_unique<GuardedHeap>();
  }
};

}  // namespace

std::unique_ptr<daemon::Device> make_guarded_device() { return std::make_unique<GuardedDevice>(); }

}  // namespace opchain::fuzz
