#include "daemon/devices/cpu/page_pool.h"

#include <algorithm>

namespace opchain::daemon {
namespace {

// Each arena is twice the one before, for so many times.
constexpr std::size_t kMaxArenaDoublings = 6;

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

}  // namespace

std::byte* PagePool::allocate(std::size_t bytes) {
  if (bytes > Limits::kMaxTensorBytes) return nullptr;
  bytes = round_up(bytes, kPageBytes);
  std::byte* data = find_room(bytes);
  if (data == nullptr) return nullptr;
  free_.erase({data, bytes});
  warm_.erase({data, bytes});
  return data;
}

std::byte* PagePool::find_room(std::size_t bytes) {
  if (const auto fit = warm_.smallest_of_at_least(bytes); !fit.empty()) return fit.data();
  // The next best is the largest warm run, extended by the fresh pages around it.
  if (const auto warm = warm_.largest(); !warm.empty()) {
    const auto around = free_.containing(warm.data());
    if (around.size() >= bytes) return std::min(warm.data(), around.last(bytes).data());
  }
  const auto fit = free_.smallest_of_at_least(bytes);
  return fit.empty() ? grow(bytes) : fit.data();
}

std::byte* PagePool::grow(std::size_t bytes) {
  const std::size_t needed = round_up(bytes, kHugePageBytes);
  const std::size_t usual = first_arena_bytes_ << std::min(arenas_.size(), kMaxArenaDoublings);
  std::unique_ptr<Arena> arena = usual > needed ? Arena::map(usual, backing_) : nullptr;
  if (!arena) arena = Arena::map(needed, backing_);
  if (!arena) return nullptr;
  const auto memory = arena->memory();
  arenas_.emplace(memory.data(), std::move(arena));
  free_.insert(memory);
  return memory.data();
}

void PagePool::release(std::byte* data, std::size_t bytes) {
  const RangeSet::Range pages(data, round_up(bytes, kPageBytes));
  free_.insert(pages);
  warm_.insert(pages);
}

void PagePool::trim(std::size_t keep_bytes) {
  // Short runs go first, as they serve the fewest sizes.
  while (warm_.bytes() > keep_bytes) {
    auto pages = warm_.smallest_of_at_least(0);
    pages = pages.last(std::min(pages.size(), round_up(warm_.bytes() - keep_bytes, kPageBytes)));
    warm_.erase(pages);

    const Arena& arena = *arena_of(pages.data());
    const auto around = free_.containing(pages.data());
    if (keep_bytes == 0) {
      // This takes along the untouched rest of any huge page.
      pages = around;
      warm_.erase(pages);
    }
    arena.discard(pages);
    if (pages.size() == arena.memory().size()) {
      free_.erase(pages);
      arenas_.erase(pages.data());
    }
  }
}

const Arena* PagePool::arena_of(const std::byte* data) const {
  auto found = arenas_.upper_bound(data);
  if (found == arenas_.begin()) return nullptr;
  const Arena& arena = *(--found)->second;
  return data < found->first + arena.memory().size() ? &arena : nullptr;
}

std::optional<SharedRegion> PagePool::locate(const std::byte* data) const {
  const Arena* arena = arena_of(data);
  if (arena == nullptr || !arena->file()) return std::nullopt;
  return SharedRegion{arena->file().get(), static_cast<std::size_t>(data - arena->memory().data())};
}

}  // namespace opchain::daemon
