#include "core/system/resources.h"

#include <sched.h>

#include <catch2/catch.hpp>
#include <thread>

#include "core/limits.h"
#include "tests/support/scratch.h"

namespace opchain::testing {
namespace {

CgroupLimits limits_of(const char* memberships,
                       std::initializer_list<std::pair<const char*, const char*>> files) {
  const Scratch root;
  const auto write = [&](const std::string& name, const char* contents) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    root.write(name, contents);
  };
  write("proc/self/cgroup", memberships);
  for (const auto& [name, contents] : files) write(std::string("sys/fs/cgroup/") + name, contents);
  return read_cgroup_limits(root.path());
}

TEST_CASE("the tightest of a cgroup and its ancestors applies") {
  const CgroupLimits limits = limits_of("0::/job/step\n", {{"job/memory.max", "536870912\n"},
                                                           {"job/cpu.max", "800000 100000\n"},
                                                           {"job/step/memory.max", "max\n"},
                                                           {"job/step/cpu.max", "250000 100000\n"},
                                                           {"other/memory.max", "4096\n"}});
  CHECK(limits.memory_bytes == 512 * kMiB);
  CHECK(limits.cpus == 2);
}

TEST_CASE("a version 1 container that sees its own cgroup at the top is limited by it") {
  const CgroupLimits limits = limits_of("5:memory:/docker/1f\n4:cpu,cpuacct:/docker/1f\n",
                                        {{"memory/memory.limit_in_bytes", "536870912\n"},
                                         {"cpu/cpu.cfs_quota_us", "50000\n"},
                                         {"cpu/cpu.cfs_period_us", "100000\n"}});
  CHECK(limits.memory_bytes == 512 * kMiB);
  CHECK(limits.cpus == 1);
}

TEST_CASE("a cgroup without limits imposes none") {
  const CgroupLimits limits = limits_of("4:cpu:/\n0::/\n", {{"memory.max", "max\n"},
                                                            {"cpu.max", "max 100000\n"},
                                                            {"cpu/cpu.cfs_quota_us", "-1\n"},
                                                            {"cpu/cpu.cfs_period_us", "100000\n"}});
  CHECK(limits.memory_bytes == CgroupLimits::kUnlimited);
  CHECK(limits.cpus == CgroupLimits::kUnlimited);
}

TEST_CASE("the affinity mask limits the available CPUs") {
  std::size_t cpus = 0;
  std::thread([&] {
    cpu_set_t mask = {};
    CPU_SET(::sched_getcpu(), &mask);
    if (::sched_setaffinity(0, sizeof mask, &mask) == 0) cpus = available_cpus();
  }).join();
  CHECK(cpus == 1);
}

}  // namespace
}  // namespace opchain::testing
