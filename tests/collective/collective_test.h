// What the tests of groups and transfers start from.
#pragma once

#include <deque>

#include "tests/cluster/cluster_test.h"
#include "tests/support/skip.h"

using oc::kGiB;
using oc::kKiB;
using oc::Reduction;
using Tensors = std::vector<oc::Tensor>;

// For GENERATE.
inline auto channels() { return Catch::Generators::values<std::string>({"shm", "tcp", "grpc"}); }

// The same for collectives. A GPU's rank has no more to do with its channel than a CPU's has.
inline auto group_channels() { return Catch::Generators::take(on_gpu() ? 1 : 3, channels()); }

inline WorkerSetup on_channel(const std::string& channel, std::string yaml = {}) {
  return {.flags = {"--channel=" + channel}, .yaml = std::move(yaml)};
}

// Skips the test in a build without UCC.
inline WorkerSetup with_ucc() {
  if (OPCHAIN_HAS_UCC == 0) skip("this build has no UCC");
  return {.flags = {"--trusted-network"},
          .launcher = {"env", "UCX_TLS=tcp,self", "UCX_NET_DEVICES=lo"}};
}

// As TestCluster, with a setup for each worker.
struct Job {
  explicit Job(const std::vector<WorkerSetup>& setups, std::chrono::milliseconds lease = 30s)
      : workers(setups.begin(), setups.end()),
        cluster(oc::connect({workers[0].address()}, workers[0].options(lease))) {
    for (std::size_t n = 1; n < workers.size(); ++n) cluster.add(workers[n].address());
    devices = devices_under_test(cluster);
  }

  std::deque<WorkerProcess> workers;
  oc::Cluster cluster;
  std::vector<oc::Device> devices;
};

// get() with a deadline, since a fault in a collective is usually a wait without end.
template <class T>
T awaited(oc::Future<T> future) {
  if (!future.wait_for(kPatience)) FAIL("the future didn't resolve");
  return std::move(future).get();
}

inline oc::Error failure_of(const oc::Tensor& x) {
  return error_of([&] { awaited(x.fetch()); });
}

// Whether all its elements are `value`. They stay on the worker.
inline bool is_all(const oc::Tensor& x, std::int64_t value) {
  return awaited(oc::all(x == value).fetch<bool>()).at(0);
}

// For each rank, `count` int64s that are its index plus one.
inline Tensors numbered(const oc::Group& group, std::int64_t count) {
  Tensors parts;
  for (const oc::Device& device : group.devices()) {
    parts.push_back(oc::full({count}, std::ssize(parts) + 1, device));
  }
  return parts;
}

// Counts of int64s whose data travels with its call, and apart from it.
inline constexpr std::int64_t kFew = 6;
inline const std::int64_t kMany = on_simulator() ? 12'000 : 120'000;

// Whether an all-reduce of each size is right on every rank.
inline bool works(const oc::Group& group) {
  bool right = true;
  for (const std::int64_t count : {kFew, kMany}) {
    for (const oc::Tensor& sum : group.all_reduce(numbered(group, count))) {
      right = is_all(sum, group.size() * (group.size() + 1) / 2) && right;
    }
  }
  return right;
}
