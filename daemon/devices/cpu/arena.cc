#include "daemon/devices/cpu/arena.h"

#include <sys/mman.h>

#include "core/system/shared_file.h"

namespace opchain::daemon {

std::unique_ptr<Arena> Arena::map(std::size_t bytes, Backing backing) {
  // The slack gives the alignment, and a gap on at least one side. Asking for writable memory, even
  // for a file to replace it, lets the kernel refuse a size that it could never supply.
  std::size_t space = bytes + kHugePageBytes;
  void* start = mmap(nullptr, space, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  std::unique_ptr<Arena> arena(new Arena({static_cast<std::byte*>(start), space}));
  std::align(kHugePageBytes, bytes, start, space);
  arena->memory_ = {static_cast<std::byte*>(start), bytes};

  if (backing == Backing::kSharedFile) arena->file_ = make_shared_file(bytes);
  if (arena->file_ && mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                           arena->file_.get(), 0) == MAP_FAILED) {
    return nullptr;
  }
  madvise(start, bytes, backing == Backing::kSmallPages ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
  return arena;
}

Arena::~Arena() { munmap(reserved_.data(), reserved_.size()); }

void Arena::discard(std::span<std::byte> pages) const {
  madvise(pages.data(), pages.size(), file_ ? MADV_REMOVE : MADV_DONTNEED);
}

}  // namespace opchain::daemon
