// Small buffers, from slabs that each hold one size.
#pragma once

#include <array>

#include "daemon/devices/cpu/page_pool.h"

namespace opchain::daemon {

class SlabPool {
 public:
  static constexpr std::size_t kMaxBytes = 8 * kKiB;

  // Null if the system refuses.
  std::byte* allocate(std::size_t bytes);
  void release(std::byte* data, std::size_t bytes);

  // Counts the slabs with nothing in use.
  std::size_t warm_bytes() const;
  void trim(std::size_t keep_bytes);

 private:
  struct Slab;

  static constexpr std::size_t kSlabBytes = 64 * kKiB;
  static constexpr std::size_t kSizeClasses = 24;

  static void link(Slab*& list, Slab* slab);
  static void unlink(Slab*& list, Slab* slab);
  void retire(Slab*& list, Slab* slab);

  // It is only ever asked for whole slabs, so each is aligned to its size.
  PagePool pages_{Backing::kSmallPages, kHugePageBytes};
  // By size class, the slabs that have room.
  std::array<Slab*, kSizeClasses> open_ = {};
  std::size_t empty_slabs_ = 0;
};

}  // namespace opchain::daemon
