// One mapping that buffers are cut from.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "core/limits.h"
#include "core/system/descriptor.h"

namespace opchain::daemon {

inline constexpr std::size_t kPageBytes = 4 * kKiB;
inline constexpr std::size_t kHugePageBytes = 2 * kMiB;

enum class Backing : std::uint8_t {
  kSmallPages,
  kHugePages,
  kSharedFile,  // Or huge pages, where the system refuses a memfd.
};

// It starts on a huge page boundary, and never touches another arena.
class Arena {
 public:
  // Null if the system refuses. `bytes` is a multiple of kHugePageBytes.
  static std::unique_ptr<Arena> map(std::size_t bytes, Backing backing);
  Arena(const Arena&) = delete;
  ~Arena();

  std::span<std::byte> memory() const { return memory_; }
  // Unset for anonymous memory.
  const Descriptor& file() const { return file_; }

  // Gives the pages back to the system. They read as zeros afterwards.
  void discard(std::span<std::byte> pages) const;

 private:
  explicit Arena(std::span<std::byte> reserved) : reserved_(reserved) {}

  std::span<std::byte> reserved_;
  std::span<std::byte> memory_;
  Descriptor file_;
};

}  // namespace opchain::daemon
