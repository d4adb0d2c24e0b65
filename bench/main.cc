// opchain_bench NAME [FOLDER]: runs one workload or floor. The folder has credentials or operands.
#include <fmt/ranges.h>

#include <functional>

#include "bench/measure.h"

int main(int argc, char** argv) {
  namespace bench = opchain::bench;
  const std::string folder = argc > 2 ? argv[2] : "";
  const std::map<std::string, std::function<bench::Samples()>> workloads = {
      {"chain", bench::chain},
      {"round-trip", [] { return bench::round_trip("tcp"); }},
      {"round-trip-local", [] { return bench::round_trip(""); }},
      {"grpc-ping", bench::grpc_ping},
      {"matmul", bench::matmul},
      {"node", bench::node},
      {"scale", bench::scale},
      {"sweep", [&] { return bench::sweep(folder); }},
      {"footprint", bench::footprint},
      {"nearest-floor", bench::nearest_floor},
      {"gpt2-floor", bench::gpt2_floor},
      {"transfer-local", [] { return bench::transfers(""); }},
      {"transfer-tcp", [&] { return bench::transfers("tcp", false, folder); }},
      {"transfer-grpc", [&] { return bench::transfers("grpc", false, folder); }},
      {"memcpy-floor", bench::memcpy_floor},
      {"socket-floor", bench::socket_floor},
      {"openssl-floor", [&] { return bench::openssl_floor(folder); }},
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
