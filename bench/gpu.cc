// What a GPU is judged by, through the public client. gpu.py has the same work for PyTorch.
#include <fmt/core.h>

#include <cmath>
#include <cstdlib>
#include <random>

#include "bench/launch.h"
#include "bench/measure.h"

namespace opchain::bench {
namespace {

// Each figure is printed as it comes, for a node that has no Python to print the table.
void add(Samples& samples, const std::string& name, const char* unit, std::vector<double> values) {
  std::ranges::sort(values);
  const double median = (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
  fmt::print(stderr, "{:<40} {:>12.2f} {}\n", name, median, unit);
  samples[name] = std::move(values);
}

// So much `amount` a step of `burst`, per second.
template <class Burst>
std::vector<double> rates(double amount, Burst burst) {
  // The first step compiles or loads a kernel.
  burst(1);
  std::vector<double> samples = time_bursts(burst);
  for (double& sample : samples) sample = amount / sample * 1e6;
  return samples;
}

Device device_of(const Cluster& cluster, bool on_gpu) {
  return (on_gpu ? cluster.gpus() : cluster.devices()).at(0);
}

// GB/s, read and written. Each step needs the one before, so none can be left out.
std::vector<double> pointwise(const Cluster& cluster, const Device& device, std::int64_t size) {
  const auto axpby =
      function([](const Tensor& a, const Tensor& b, const Tensor& c) { return a * b + c * 2; });
  std::vector<float> addends(size);
  for (std::int64_t i = 0; i < size; ++i) addends[i] = static_cast<float>(i % 3);
  const Tensor b = ones({size}, DType::kFloat32, device);
  const Tensor c = asarray(addends, device);
  Tensor a = zeros({size}, DType::kFloat32, device);
  float total = 0;
  std::vector<double> samples = rates(4e-9 * sizeof(float) * size, [&](int steps) {
    for (int step = 0; step < steps; ++step) a = axpby(std::move(a), b, c);
    cluster.sync();
    total += static_cast<float>(steps);
  });
  for (float& addend : addends) addend *= 2 * total;
  require(a.fetch<float>().get() == addends, "pointwise");
  return samples;
}

// GFLOP/s. The operands are -1, 0 or 1, so the sums are exact and only the result is rounded.
std::vector<double> product(const Cluster& cluster, const Device& device, DType dtype,
                            std::int64_t n) {
  std::mt19937 random(1);
  std::vector<float> a(n * n), b(n * n);
  for (std::vector<float>* matrix : {&a, &b}) {
    for (float& value : *matrix) value = static_cast<float>(random() % 3) - 1;
  }
  const Tensor left = astype(asarray(a, {n, n}, device), dtype);
  const Tensor right = astype(asarray(b, {n, n}, device), dtype);
  Tensor result;
  std::vector<double> samples = rates(2e-9 * n * n * n, [&](int steps) {
    for (int step = 0; step < steps; ++step) result = opchain::matmul(left, right);
    cluster.sync();
  });
  const std::vector<float> actual = astype(result, DType::kFloat32).fetch<float>().get();
  for (std::int64_t row = 0; row < n; ++row) {
    const std::int64_t column = row * 7 % n;
    float expected = 0;
    for (std::int64_t k = 0; k < n; ++k) expected += a[(row * n) + k] * b[(k * n) + column];
    require(std::abs(actual[(row * n) + column] - expected) <= std::abs(expected) / 128, "matmul");
  }
  return samples;
}

// Thousands of ops a second. Fusion is off, so a composite op also has a kernel for each.
void chains(bool on_gpu, Samples& samples) {
  constexpr std::int64_t kElements = 16;
  constexpr int kOps = 100;
  const Cluster cluster = launch(1, {.tcp = true, .arguments = {"--fusion=off"}});
  const Tensor y = ones({kElements}, DType::kFloat32, device_of(cluster, on_gpu));
  const auto eager = [](Tensor x, const Tensor& addend) {
    for (int op = 0; op < kOps; ++op) x = x + addend;
    return x;
  };
  const auto measure = [&](const auto& advance) {
    return rates(kOps / 1e3, [&](int steps) {
      Tensor x = zeros_like(y);
      for (int step = 0; step < steps; ++step) x = advance(std::move(x), y);
      require(x.fetch<float>().get() == std::vector<float>(kElements, steps * kOps), "chain");
    });
  };
  add(samples, "chain, eager", "kops/s", measure(eager));
  add(samples, "chain, composite", "kops/s", measure(function(eager)));
}

// A channel's own rate is that of the same transfer with CPUs at its ends.
void staged_transfers(bool on_gpu, Samples& samples) {
  for (const std::string channel : {"", "tcp"}) {
    const Samples staged = transfers(channel, on_gpu);
    const Samples plain = on_gpu ? transfers(channel) : Samples();
    for (const auto& [way, key] :
         {std::pair("up", "C++ up"), std::pair("down", "C++ into a buffer"),
          std::pair("across", "C++ across")}) {
      const std::string name = fmt::format("{}, {}", way, channel.empty() ? "local" : channel);
      add(samples, "transfer " + name, "GB/s", staged.at(key));
      if (on_gpu) add(samples, "channel " + name, "GB/s", plain.at(key));
    }
  }
}

void kernels(bool on_gpu, Samples& samples) {
  const Cluster cluster = launch(1);
  const Device device = device_of(cluster, on_gpu);
  add(samples, "pointwise", "GB/s", pointwise(cluster, device, on_gpu ? 64 * kMiB : kMiB));
  for (const auto& [name, dtype] :
       {std::pair("float32", DType::kFloat32), std::pair("float16", DType::kFloat16),
        std::pair("bfloat16", DType::kBFloat16)}) {
    add(samples, std::string("matmul ") + name, "GFLOP/s",
        product(cluster, device, dtype, on_gpu ? 4096 : 256));
  }
}

}  // namespace

Samples gpu_workloads(bool on_gpu) {
  Samples samples;
  kernels(on_gpu, samples);
  chains(on_gpu, samples);
  staged_transfers(on_gpu, samples);
  return samples;
}

Samples find_gpus() {
  std::size_t count = 0;
  for (const Cluster cluster = launch(1); const Device& gpu : cluster.gpus()) {
    fmt::print(stderr, "{}: {}\n", gpu.name(), gpu.description());
    ++count;
  }
  if (count == 0) std::exit(1);
  return {};
}

}  // namespace opchain::bench
