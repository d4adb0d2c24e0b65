// What this process may use, by its affinity mask, its cgroup (v1 or v2) and the machine,
// and what it does use.
#pragma once

#include <cstddef>
#include <filesystem>
#include <limits>
#include <optional>

namespace opchain {

// At least 1.
std::size_t available_cpus();
// The part of the available memory that workers take for tensors unless told otherwise.
std::size_t default_memory_limit_bytes();

struct CgroupLimits {
  static constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();

  // Rounded down, but at least 1: a thread beyond the quota gets all of them throttled.
  std::size_t cpus = kUnlimited;
  std::size_t memory_bytes = kUnlimited;
};

// The tightest limits of this process's cgroup and its ancestors, by proc/ and sys/ below `root`.
CgroupLimits read_cgroup_limits(const std::filesystem::path& root = "/");

struct ProcessUse {
  std::size_t resident_bytes = 0;
  std::size_t descriptors = 0;
  std::size_t max_descriptors = 0;
};

// Nothing if /proc can't be read.
std::optional<ProcessUse> process_use();

}  // namespace opchain
