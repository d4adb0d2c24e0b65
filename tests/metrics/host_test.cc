// Workers on hosts that offer little. Each is in a mount namespace that shows it such a host.
#include "core/limits.h"
#include "tests/ctl/ctl.h"
#include "tests/support/skip.h"

namespace opchain::testing {
namespace {

using Catch::Contains;
using Catch::StartsWith;

// A launcher that runs `script` in a private mount namespace, with `env`'s arguments applied.
Words after_mounts(const Words& environment, const std::string& script) {
  Words launcher = {"env"};
  launcher.insert(launcher.end(), environment.begin(), environment.end());
  launcher.insert(launcher.end(), {"unshare", "--map-root-user", "--mount", "sh", "-ec",
                                   script + R"(; exec "$@")", "sh"});
  Words probe = launcher;
  // The shell itself, as the mounts may hide every other program.
  probe.insert(probe.end(), {"/proc/self/exe", "-c", ":"});
  const Finished finished = run(probe);
  if (finished.status != 0) skip("no such mount namespace is to be had: " + finished.err);
  return launcher;
}

// The sum of 2x + 1 over 0 to 999, by a kernel that has to be compiled.
void check_compiles(const WorkerProcess& worker, const Device& device) {
  const auto odd = function([](const Tensor& x) { return (x * 2) + 1; });
  CHECK(sum(odd(arange(1000, device))).item<std::int64_t>() == 1'000'000);
  const Json status = ctl_json(worker, {"status"});
  CHECK(status.at("devices").at(0).at("kernel_compiles") > 0);
}

TEST_CASE("D4: workers compile, transfer and reduce on a bare host, and status says how", "[D4]") {
  const Scratch home;
  const bool has_home = GENERATE(false, true);
  // The last variable hides the GPUs of a node that has some, and the last mount every program.
  Words environment = {"-i", "CUDA_VISIBLE_DEVICES="};
  if (has_home) environment.push_back("HOME=" + home.path().string());
  const std::string mounts =
      "for folder in /dev/shm $HOME /usr/include /usr/bin; do "
      "[ ! -d $folder ] || mount -t tmpfs -o ro none $folder; done";
  const TestCluster test(
      2,
      {.tcp = false, .flags = {"--fusion=always"}, .launcher = after_mounts(environment, mounts)});
  check_compiles(*test.workers[0], test.devices[0]);

  const Group group(test.devices);
  CHECK(group[0].channel_to(1) == "shm");
  const Tensor x = ones({kMiB}, DType::kInt64, test.devices[0]);
  for (const Tensor& twos : group.all_reduce({x, x.to_device(test.devices[1])})) {
    CHECK(sum(twos).item<std::int64_t>() == 2 * kMiB);
  }

  const Json status = ctl_json(*test.workers[0], {"status"}).at("workers").at(0);
  CHECK_THAT(status.at("cuda"), StartsWith("not used: "));
  CHECK(status.at("kernel_cache").is_null());
}

// Making a real cgroup takes privileges, so these files stand for one, in both versions' layouts.
// The kernel then enforces nothing, and the test compares the worker's peak with the limit itself.
TEST_CASE("D5: default threads and memory fit a cgroup of 1 CPU and 512 MiB", "[D5]") {
  const std::string mounts =
      "mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup; mkdir cpu memory; "
      "echo 100000 100000 >cpu.max; echo 536870912 >memory.max; "
      "echo 100000 >cpu/cpu.cfs_quota_us; echo 100000 >cpu/cpu.cfs_period_us; "
      "echo 536870912 >memory/memory.limit_in_bytes";
  WorkerProcess worker({.flags = {"--fusion=always", "--kernel-cache="},
                        .launcher = after_mounts({"-u", "OPCHAIN_THREADS"}, mounts)});
  CHECK(ctl_json(worker, {"status"}).at("workers").at(0).at("threads") == 1);

  const Cluster cluster = worker.connect();
  const Device device = cluster.devices()[0];
  check_compiles(worker, device);
  std::vector<Tensor> held;
  const Error full = error_of([&] {
    while (held.size() < 16) {
      const Tensor& x = held.emplace_back(ones({32 * kMiB}, DType::kInt8, device));
      max(x).item<std::int8_t>();
    }
  });
  CHECK(full.code() == ErrorCode::kOutOfMemory);
  CHECK_THAT(full.what(), Contains("384 MiB"));
  const std::size_t peak = memory_of(worker.process().pid(), "VmHWM");
  CHECK(peak > 352 * kMiB);
  if (!kSanitized) CHECK(peak < 512 * kMiB);
}

}  // namespace
}  // namespace opchain::testing
