// A client for tests to kill. Given an address, it makes 100 objects there and begins a large
// upload. Given none, it launches a worker and prints its address.
#include <opchain/opchain.h>
#include <unistd.h>

#include <iostream>
#include <thread>

namespace oc = opchain;

int main(int argc, char** argv) {
  if (argc == 1) {
    // The worker must outlive the thread that launched it.
    std::optional<oc::Cluster> cluster;
    std::thread([&] { cluster = oc::launch(1); }).join();
    std::cout << cluster->devices()[0].address() << '\n' << std::flush;
    return ::pause();
  }
  const oc::Cluster cluster = oc::connect({argv[1]}, {.lease = std::chrono::seconds(3)});
  std::vector<oc::Tensor> held;
  while (held.size() < 100) held.push_back(oc::arange(1000, cluster.devices()[0]));
  held.push_back(oc::asarray(std::vector<std::uint8_t>(64 << 20), cluster.devices()[0]));
  return ::pause();
}
