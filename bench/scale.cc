// What an op, an object and a step cost as objects, clients and workers grow in number.
#include <fmt/core.h>
#include <opchain/opchain.h>

#include <thread>

#include "bench/processes.h"

namespace opchain::bench {
namespace {

constexpr std::int64_t kFloats = 16;
constexpr int kOps = 640'000;

void add_ones(const Device& device, int count) {
  const Tensor y = ones({kFloats}, DType::kFloat32, device);
  Tensor x = zeros_like(y);
  for (int op = 0; op < count; ++op) x = x + y;
  require(x.fetch<float>().get().back() == static_cast<float>(count), "scale");
}

// Of that process's processor time, for each of `count` things.
template <class Work>
double microseconds_each(pid_t pid, std::size_t count, Work work) {
  const double before = cpu_seconds(pid);
  work();
  return (cpu_seconds(pid) - before) * 1e6 / static_cast<double>(count);
}

void with_objects(Samples& samples) {
  const Cluster cluster = launch(1);
  const pid_t worker = worker_pid();
  const Tensor x = ones({kFloats}, DType::kFloat32, cluster.devices()[0]);
  add_ones(x.device(), kOps);
  const double empty = resident_mebibytes(worker);
  std::vector<Tensor> live;
  for (const std::size_t count : {10'000, 100'000, 1'000'000}) {
    while (live.size() < count) live.push_back(x + 1);
    cluster.sync();
    const double bytes = (resident_mebibytes(worker) - empty) * kMiB / static_cast<double>(count);
    samples[fmt::format("bytes {}", count)] = {bytes - (kFloats * sizeof(float))};
    for (int repeat = 0; repeat < 3; ++repeat) {
      samples[fmt::format("objects {}", count)].push_back(
          microseconds_each(worker, kOps, [&] { add_ones(x.device(), kOps); }));
    }
  }
}

void with_clients(Samples& samples) {
  const Cluster owner = launch(1);
  const pid_t worker = worker_pid();
  std::vector<Cluster> clients;
  for (const int count : {1, 8, 64}) {
    while (std::ssize(clients) < count) clients.push_back(connect({owner.devices()[0].address()}));
    const auto all_at_once = [&] {
      std::vector<std::jthread> threads;
      threads.reserve(clients.size());
      for (const Cluster& each : clients)
        threads.emplace_back(add_ones, each.devices()[0], kOps / count);
    };
    for (int repeat = 0; repeat < 3; ++repeat) {
      samples[fmt::format("clients {}", count)].push_back(
          microseconds_each(worker, kOps, all_at_once));
    }
  }
}

// A step is one call on each worker, with a state of eight tensors.
void with_workers(int workers, Samples& samples) {
  using State = std::vector<Tensor>;
  const double alone = resident_mebibytes(::getpid());
  const Cluster cluster = launch(workers, {.threads = 1});
  const Group group(cluster.devices());
  const auto step = group.function([](const Rank& /*any*/, State state, const Tensor& rate) {
    for (Tensor& each : state) each += rate;
    return state;
  });
  std::vector<State> states;
  for (const Device& device : group.devices()) {
    states.emplace_back(8, zeros({kFloats}, DType::kFloat64, device));
  }
  const auto run = [&](int steps) {
    for (int n = 0; n < steps; ++n) states = step(std::exchange(states, {}), 1.0);
    cluster.sync();
  };
  run(1);
  samples[fmt::format("MiB {}", workers)] = {(resident_mebibytes(::getpid()) - alone) / workers};
  const int steps = 80'000 / workers, calls = steps * workers, waits = 4000 / workers;
  samples[fmt::format("C++ {}", workers)] = {
      microseconds_each(::getpid(), calls, [&] { run(steps); })};
  samples[fmt::format("waiting {}", workers)] = {
      microseconds_each(::getpid(), static_cast<std::size_t>(waits) * workers, [&] {
        for (int n = 0; n < waits; ++n) run(1);
      })};
  require(states.back().back().fetch<double>().get().back() == 1 + steps + waits, "scale");
}

}  // namespace

Samples scale() {
  Samples samples;
  for (const int workers : {128, 32, 8, 2}) with_workers(workers, samples);
  with_objects(samples);
  with_clients(samples);
  return samples;
}

}  // namespace opchain::bench
