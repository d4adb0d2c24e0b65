// What the C++ halves of the benchmarks share. Each prints one JSON object of named samples, and
// run.py turns those into medians and ratios.
#pragma once

#include <chrono>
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

// workloads.cc
Samples chain();
Samples round_trip();
Samples node();
Samples footprint();
// matmul.cc
Samples matmul();
Samples nearest_floor();
// grpc_ping.cc
Samples grpc_ping();

}  // namespace opchain::bench
