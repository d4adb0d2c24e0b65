// opchain_bench NAME [CREDENTIALS]: runs one workload or floor.
#include <fmt/ranges.h>

#include <functional>

#include "bench/measure.h"

int main(int argc, char** argv) {
  namespace bench = opchain::bench;
  const std::string credentials = argc > 2 ? argv[2] : "";
  const std::map<std::string, std::function<bench::Samples()>> workloads = {
      {"chain", bench::chain},
      {"round-trip", bench::round_trip},
      {"grpc-ping", bench::grpc_ping},
      {"matmul", bench::matmul},
      {"node", bench::node},
      {"footprint", bench::footprint},
      {"nearest-floor", bench::nearest_floor},
      {"gpt2-floor", bench::gpt2_floor},
      {"transfer-local", [] { return bench::transfers(""); }},
      {"transfer-tcp", [&] { return bench::transfers("tcp", false, credentials); }},
      {"transfer-grpc", [&] { return bench::transfers("grpc", false, credentials); }},
      {"memcpy-floor", bench::memcpy_floor},
      {"socket-floor", bench::socket_floor},
      {"openssl-floor", [&] { return bench::openssl_floor(credentials); }},
      {"all-reduce-local", [] { return bench::all_reduce(""); }},
      {"all-reduce-tcp", [] { return bench::all_reduce("tcp"); }},
      {"all-reduce-crowded", bench::crowded_all_reduce},
      {"all-reduce-floor", bench::all_reduce_floor},
      {"collectives", bench::collectives},
      {"gpu-cuda", [] { return bench::gpu_workloads(true); }},
      {"gpu-cpu", [] { return bench::gpu_workloads(false); }},
      {"find-gpus", bench::find_gpus},
  };
  if (argc < 2 || !workloads.contains(argv[1])) {
    fmt::print(stderr, "this program is run by scripts/bench, and by a bundle's check\n");
    return 2;
  }
  fmt::print("{}\n", workloads.at(argv[1])());
}
