// Collectives of float32 through the public client, on the same values as in mpi.c. A size is that
// of a rank's input or output, whichever is larger.
#include <fmt/core.h>

#include "bench/launch.h"
#include "bench/measure.h"

namespace opchain::bench {
namespace {

using Parts = std::vector<Tensor>;

// Element i of a rank's input is i % 251 + rank, so sums are exact.
Tensor ramp(std::int64_t bytes, const Device& device) {
  std::vector<float> values(bytes / sizeof(float));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 251);
  return asarray(values, device);
}

Parts inputs(const Group& group, std::int64_t bytes) {
  Parts parts;
  for (int rank = 0; rank < group.size(); ++rank) {
    parts.push_back(ramp(bytes, group.devices()[rank]) + rank);
  }
  return parts;
}

void check(const Parts& results, const Parts& expected, std::string_view name) {
  require(results.size() == expected.size(), name);
  for (std::size_t n = 0; n < results.size(); ++n) {
    require(results[n].fetch<float>().get() == expected[n].fetch<float>().get(), name);
  }
}

// Each burst drops its results and waits once.
template <class Step>
std::vector<double> time_steps(const Cluster& cluster, Step step) {
  return time_bursts([&](int steps) {
    for (int n = 0; n < steps; ++n) step();
    cluster.sync();
  });
}

std::vector<double> time_all_reduce(const Cluster& cluster, const Group& group,
                                    std::int64_t bytes) {
  const int ranks = group.size();
  const Parts parts = inputs(group, bytes);
  const Tensor total = (parts[0] * ranks) + (ranks * (ranks - 1) / 2);
  check(group.all_reduce(parts), Parts(ranks, total), "all_reduce");
  return time_steps(cluster, [&] { group.all_reduce(parts); });
}

void time_others(const Cluster& cluster, const Group& group, std::int64_t bytes, Samples& samples) {
  const auto time = [&](std::string_view name, const Parts& expected, auto step) {
    check(step(), expected, name);
    samples[fmt::format("C++ {} {}", name, bytes)] = time_steps(cluster, step);
  };
  const Parts parts = inputs(group, bytes);
  const Tensor& x = parts[0];
  const std::int64_t half = x.size() / 2;
  const auto low = [&](const Tensor& whole) { return whole[Slice{0, half}]; };
  const auto high = [&](const Tensor& whole) { return whole[Slice{half, 2 * half}]; };
  const Parts shares = {copy(low(x)), copy(high(parts[1]))};
  const Tensor total = (x * 2) + 1, joined = concat({low(x), high(x) + 1});
  const Parts exchanged = {concat({low(x), low(x) + 1}), concat({high(x), high(x) + 1})};

  time("reduce", {total}, [&] { return Parts{group.reduce(parts)}; });
  time("broadcast", {x, x}, [&] { return group.broadcast(x); });
  time("all_gather", {joined, joined}, [&] { return group.all_gather(shares); });
  time("gather", {joined}, [&] { return Parts{group.gather(shares)}; });
  time("scatter", {low(x), high(x)}, [&] { return group.scatter(x); });
  time("reduce_scatter", {low(total), high(total)}, [&] { return group.reduce_scatter(parts); });
  time("all_to_all", exchanged, [&] { return group.all_to_all(parts); });
  time("send+recv", {x}, [&] {
    group[0].send(x, 1);
    return Parts{group[1].recv(0)};
  });
}

}  // namespace

Samples all_reduce(const std::string& channel) {
  const Cluster cluster = launch_on(channel, 2);
  const Group group(cluster.devices());
  require(group[0].channel_to(1) == (channel.empty() ? "shm" : channel), "the channel");
  Samples samples;
  for (const std::int64_t bytes : kAllReduceBytes) {
    samples[fmt::format("C++ all_reduce {}", bytes)] = time_all_reduce(cluster, group, bytes);

    // A mean, so that the values stay finite.
    Parts parts = inputs(group, bytes);
    const Parts mean(2, parts[0] + 0.5);
    samples[fmt::format("C++ dependent {}", bytes)] =
        time_steps(cluster, [&] { parts = group.all_reduce(parts, Reduction::kMean); });
    check(parts, mean, "dependent all_reduce");
  }
  return samples;
}

Samples crowded_all_reduce() {
  const Cluster cluster = launch(8);
  const Group group(cluster.devices());
  Samples samples;
  for (const std::int64_t bytes : {kKiB, kMiB}) {
    samples[fmt::format("C++ all_reduce {}", bytes)] = time_all_reduce(cluster, group, bytes);
  }
  return samples;
}

Samples collectives() {
  const Cluster cluster = launch(2);
  const Group group(cluster.devices());
  Samples samples;
  for (const std::int64_t bytes : {kKiB, kMiB, 32 * kMiB}) {
    time_others(cluster, group, bytes, samples);
  }
  samples["C++ barrier 0"] = time_steps(cluster, [&] { group.barrier(); });
  return samples;
}

}  // namespace opchain::bench
