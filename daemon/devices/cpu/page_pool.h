// Runs of pages from a growing set of arenas, reused while they are still resident.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "daemon/devices/cpu/arena.h"
#include "daemon/devices/cpu/range_set.h"
#include "daemon/devices/device.h"

namespace opchain::daemon {

// Sizes are rounded up to whole pages. Released runs merge, so they serve any size.
class PagePool {
 public:
  PagePool(Backing backing, std::size_t first_arena_bytes)
      : backing_(backing), first_arena_bytes_(first_arena_bytes) {}

  // Null if the system refuses.
  std::byte* allocate(std::size_t bytes);
  void release(std::byte* data, std::size_t bytes);

  std::size_t warm_bytes() const { return warm_.bytes(); }
  void trim(std::size_t keep_bytes);

  bool contains(const std::byte* data) const { return arena_of(data) != nullptr; }
  std::optional<SharedRegion> locate(const std::byte* data) const;

 private:
  std::byte* find_room(std::size_t bytes);
  std::byte* grow(std::size_t bytes);
  const Arena* arena_of(const std::byte* data) const;

  const Backing backing_;
  const std::size_t first_arena_bytes_;
  std::map<const std::byte*, std::unique_ptr<Arena>> arenas_;
  RangeSet free_;
  RangeSet warm_;  // The part of free_ that has been used, and so is resident.
};

}  // namespace opchain::daemon
