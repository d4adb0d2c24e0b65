// Small ops through the public client, and the worker at rest.
#include <opchain/opchain.h>

#include <thread>

#include "bench/launch.h"
#include "bench/processes.h"

namespace opchain::bench {
namespace {

constexpr std::int64_t kElements = 16;

}  // namespace

Samples chain() {
  constexpr int kOps = 1'000'000;
  const Cluster cluster = launch(1, {.tcp = true, .arguments = {"--fusion=off", "--channel=tcp"}});
  const Tensor y = ones({kElements}, DType::kFloat32, cluster.devices()[0]);
  Samples samples;
  for (int repeat = 0; repeat < 4; ++repeat) {
    Tensor x = zeros({kElements}, DType::kFloat32, y.device());
    std::vector<float> result;
    const double time = seconds([&] {
      for (int op = 0; op < kOps; ++op) x = x + y;
      result = x.fetch<float>().get();
    });
    require(result == std::vector<float>(kElements, kOps), "chain");
    if (repeat > 0) samples["opchain"].push_back(kOps / time);
  }
  return samples;
}

Samples round_trip(const std::string& channel) {
  constexpr int kTrips = 2000;
  const Cluster cluster = launch_on(channel, 1);
  const Tensor y = ones({kElements}, DType::kFloat32, cluster.devices()[0]);
  Tensor x = zeros({kElements}, DType::kFloat32, y.device());
  Samples samples;
  float expected = 0;
  for (int repeat = 0; repeat < 6; ++repeat) {
    const double time = seconds([&] {
      for (int trip = 0; trip < kTrips; ++trip) {
        x = x + y;
        require(x.fetch<float>().get().back() == ++expected, "round trip");
      }
    });
    if (repeat > 0) samples["opchain"].push_back(time / kTrips * 1e6);
  }
  return samples;
}

// The whole time of a node that does next to nothing, in a graph that isn't fused.
Samples node() {
  constexpr int kNodes = 1000;
  constexpr int kCalls = 1000;
  const Cluster cluster = launch(1, {.arguments = {"--fusion=off"}});
  const Tensor unit = eye(2, 2, 0, DType::kFloat32, cluster.devices()[0]);
  const std::map<std::string, std::function<Tensor(const Tensor&)>> kinds = {
      {"pointwise", [&](const Tensor& x) { return x * unit; }},
      {"view", [](const Tensor& x) { return matrix_transpose(x); }},
      {"matmul", [&](const Tensor& x) { return matmul(x, unit); }},
      {"reduction", [](const Tensor& x) { return sum(x, 0, true); }},
  };
  Samples samples;
  for (const auto& [name, kind] : kinds) {
    const auto graph = function([&kind = kind](Tensor x) {
      for (int n = 0; n < kNodes; ++n) x = kind(x);
      return sum(x);
    });
    for (int repeat = 0; repeat < 4; ++repeat) {
      const double time = seconds([&] {
        for (int call = 1; call < kCalls; ++call) graph(unit);
        require(graph(unit).item<float>() == 2, "node");
      });
      if (repeat > 0) samples[name].push_back(time / kNodes / kCalls * 1e9);
    }
  }
  return samples;
}

// Ready means that a client has launched the worker and holds a session, which stays open while the
// worker idles.
Samples footprint() {
  Samples samples;
  for (int repeat = 0; repeat < 9; ++repeat) {
    std::optional<Cluster> cluster;
    samples["ready"].push_back(seconds([&] { cluster = launch(1); }) * 1e3);
  }
  const Cluster cluster = launch(1);
  const pid_t pid = worker_pid();
  samples["resident"].push_back(resident_mebibytes(pid));
  require((ones({}, DType::kFloat32, cluster.devices()[0]) + 1).item<float>() == 2, "footprint");
  std::this_thread::sleep_for(std::chrono::seconds(1));
  const double before = cpu_seconds(pid);
  const double idle = seconds([] { std::this_thread::sleep_for(std::chrono::seconds(16)); });
  samples["cpu"].push_back((cpu_seconds(pid) - before) / idle * 100);
  samples["resident after an op"].push_back(resident_mebibytes(pid));
  return samples;
}

}  // namespace opchain::bench
