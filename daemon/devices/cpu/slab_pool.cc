#include "daemon/devices/cpu/slab_pool.h"

#include <bit>
#include <cstring>
#include <new>

namespace opchain::daemon {
namespace {

constexpr std::size_t kGrain = 64;

struct SizeClass {
  std::size_t index;
  std::size_t bytes;
};

// Every multiple of the grain up to 8, and then four sizes for each doubling.
constexpr SizeClass size_class(std::size_t bytes) {
  const std::size_t grains_less_one = (bytes - (bytes != 0)) / kGrain;
  const std::size_t shift = std::bit_width(grains_less_one | 7) - 3;
  const std::size_t steps = grains_less_one >> shift;
  return {(4 * shift) + steps, ((steps + 1) << shift) * kGrain};
}

}  // namespace

// At the start of its own memory.
struct alignas(kGrain) SlabPool::Slab {
  Slab* previous = nullptr;
  Slab* next = nullptr;
  // The last buffer released. Each holds the address of the one before it.
  std::byte* released = nullptr;
  // Where the memory starts that was never handed out, and so may not be resident.
  std::size_t untouched = sizeof(Slab);
  std::size_t in_use = 0;

  bool full(std::size_t bytes) const {
    return released == nullptr && untouched + bytes > kSlabBytes;
  }
};

void SlabPool::link(Slab*& list, Slab* slab) {
  slab->previous = nullptr;
  slab->next = list;
  if (list != nullptr) list->previous = slab;
  list = slab;
}

void SlabPool::unlink(Slab*& list, Slab* slab) {
  (slab->previous != nullptr ? slab->previous->next : list) = slab->next;
  if (slab->next != nullptr) slab->next->previous = slab->previous;
}

void SlabPool::retire(Slab*& list, Slab* slab) {
  unlink(list, slab);
  --empty_slabs_;
  pages_.release(reinterpret_cast<std::byte*>(slab), kSlabBytes);
}

std::byte* SlabPool::allocate(std::size_t bytes) {
  static_assert(size_class(kMaxBytes).index + 1 == kSizeClasses);
  const SizeClass size = size_class(bytes);
  Slab*& list = open_[size.index];
  if (list == nullptr) [[unlikely]] {
    std::byte* memory = pages_.allocate(kSlabBytes);
    if (memory == nullptr) return nullptr;
    link(list, new (memory) Slab);
    ++empty_slabs_;
  }
  Slab* slab = list;
  std::byte* data = slab->released;
  if (data != nullptr) {
    std::memcpy(static_cast<void*>(&slab->released), data, sizeof data);
  } else {
    data = reinterpret_cast<std::byte*>(slab) + slab->untouched;
    slab->untouched += size.bytes;
  }
  if (slab->in_use++ == 0) --empty_slabs_;
  if (slab->full(size.bytes)) unlink(list, slab);
  return data;
}

void SlabPool::release(std::byte* data, std::size_t bytes) {
  const SizeClass size = size_class(bytes);
  Slab*& list = open_[size.index];
  auto* slab =
      reinterpret_cast<Slab*>(data - (reinterpret_cast<std::uintptr_t>(data) % kSlabBytes));
  if (slab->full(size.bytes)) link(list, slab);
  std::memcpy(data, static_cast<void*>(&slab->released), sizeof data);
  slab->released = data;
  if (--slab->in_use > 0) return;
  ++empty_slabs_;
  // A class's only open slab stays, so that allocating and releasing in turn is always quick.
  if (slab->previous != nullptr || slab->next != nullptr) retire(list, slab);
}

std::size_t SlabPool::warm_bytes() const {
  return pages_.warm_bytes() + (empty_slabs_ * kSlabBytes);
}

void SlabPool::trim(std::size_t keep_bytes) {
  if (warm_bytes() <= keep_bytes) return;
  for (Slab*& list : open_) {
    for (Slab* next = list; next != nullptr;) {
      Slab* slab = std::exchange(next, next->next);
      if (slab->in_use == 0) retire(list, slab);
    }
  }
  pages_.trim(keep_bytes / kSlabBytes * kSlabBytes);
}

}  // namespace opchain::daemon
