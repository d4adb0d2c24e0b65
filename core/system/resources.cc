#include "core/system/resources.h"

#include <absl/strings/str_split.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

namespace opchain {
namespace {

namespace fs = std::filesystem;

// The file's first two numbers. Those that are missing or say "max" are 0.
std::array<std::int64_t, 2> read_numbers(const fs::path& file) {
  std::array<std::int64_t, 2> numbers = {};
  std::ifstream(file) >> numbers[0] >> numbers[1];
  return numbers;
}

// Applies the limits of one group. Versions 1 and 2 name their files differently, so this needn't
// know which it has.
void tighten(CgroupLimits& limits, const fs::path& group) {
  for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    const std::int64_t bytes = read_numbers(group / name)[0];
    if (bytes > 0) limits.memory_bytes = std::min<std::size_t>(limits.memory_bytes, bytes);
  }
  const std::array version_1 = {read_numbers(group / "cpu.cfs_quota_us")[0],
                                read_numbers(group / "cpu.cfs_period_us")[0]};
  for (const auto& [quota, period] : {read_numbers(group / "cpu.max"), version_1}) {
    if (quota <= 0 || period <= 0) continue;
    limits.cpus = std::clamp<std::size_t>(quota / period, 1, limits.cpus);
  }
}

}  // namespace

CgroupLimits read_cgroup_limits(const fs::path& root) {
  CgroupLimits limits;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // "4:cpu,cpuacct:/a/b" in version 1, and "0::/a/b" in version 2.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    for (const auto controller : absl::StrSplit(fields[1], ',')) {
      // A container may see its own group at the top, and none of the folders that the line names.
      fs::path group = root / "sys/fs/cgroup" / std::string(controller);
      tighten(limits, group);
      for (const fs::path& name : fs::path(fields[2]).relative_path()) {
        tighten(limits, group /= name);
      }
    }
  }
  return limits;
}

std::size_t available_cpus() {
  std::array<cpu_set_t, 8> mask = {};  // One set holds 1024 CPUs, and Linux supports 8192.
  ::sched_getaffinity(0, sizeof mask, mask.data());
  const auto allowed = static_cast<std::size_t>(CPU_COUNT_S(sizeof mask, mask.data()));
  return std::clamp<std::size_t>(allowed, 1, read_cgroup_limits().cpus);
}

std::size_t default_memory_limit_bytes() {
  const auto machine = static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES) * ::getpagesize());
  // The rest is for the worker's code, queues and compiler, and for its neighbours.
  return std::min(machine, read_cgroup_limits().memory_bytes) / 4 * 3;
}

std::optional<ProcessUse> process_use() {
  ProcessUse use;
  use.resident_bytes = read_numbers("/proc/self/statm")[1] * ::getpagesize();
  std::error_code error;
  for (fs::directory_iterator entry("/proc/self/fd", error); !error && entry != end(entry);
       entry.increment(error)) {
    ++use.descriptors;
  }
  if (error || use.resident_bytes == 0) return std::nullopt;
  rlimit limit = {};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  use.max_descriptors = limit.rlim_cur;
  return use;
}

}  // namespace opchain
