// What the C++ halves of the benchmarks share. Each prints one JSON object of named samples, and
// run.py turns those into medians and ratios.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace opchain::bench {

using Samples = std::map<std::string, std::vector<double>>;

template <class Work>
double seconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline void require(bool holds, std::string_view what) {
  if (!holds) throw std::runtime_error("wrong result: " + std::string(what));
}

// Microseconds a step of `burst(steps)`. The warm-up finds how many steps fill a tenth of a second.
// mpi.c and measure.py have the same rule.
template <class Burst>
std::vector<double> time_bursts(Burst burst) {
  int steps = 4;
  const auto time = [&] { return seconds([&] { burst(steps); }); };
  time();
  double elapsed = 0;
  while ((elapsed = time()) < 0.02) steps *= 4;
  steps = std::max(4, static_cast<int>(steps * 0.1 / elapsed));
  std::vector<double> samples(4);
  for (double& sample : samples) sample = time() / steps * 1e6;
  return samples;
}

constexpr std::int64_t kKiB = 1024, kMiB = kKiB * kKiB;
constexpr std::int64_t kAllReduceBytes[] = {kKiB, kMiB, 64 * kMiB};

// workloads.cc. Here and below, an empty `channel` means the default settings.
Samples chain();
Samples round_trip(const std::string& channel);
Samples node();
Samples footprint();
// scale.cc
Samples scale();
// sweep.cc, on the operands that sweep.py has saved.
Samples sweep(const std::string& folder);
// matmul.cc
Samples matmul();
Samples nearest_floor();
// memory_floor.cc
Samples gpt2_floor();
// grpc_ping.cc
Samples grpc_ping();
// transfers.cc
Samples transfers(const std::string& channel, bool on_gpu = false,
                  const std::string& credentials = "");
// gpu.cc. The CPU can stand in, with smaller operands, which shows only that they run.
Samples gpu_workloads(bool on_gpu);
// Prints the GPUs that a worker finds, and exits with 1 if there is none.
Samples find_gpus();
// transfer_floors.cc
Samples memcpy_floor();
Samples socket_floor();
Samples openssl_floor(const std::string& credentials);
// collectives.cc
Samples all_reduce(const std::string& channel);
Samples crowded_all_reduce();
Samples collectives();
// all_reduce_floor.cc
Samples all_reduce_floor();

}  // namespace opchain::bench
