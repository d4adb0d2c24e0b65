// Hosts for a test: network namespaces, joined by bridges that nothing else can reach.
#pragma once

#include <deque>

#include "tests/support/worker_process.h"

namespace opchain::testing {

// Whether this process has a network of its own, in which every host is called localhost. If not,
// it runs the current test case in one that has, and passes, fails or skips as that does.
bool in_own_network();

// It needs in_own_network().
class Network {
 public:
  // There is a bridge for each prefix, such as "10.1.0." or "fd00::", and each host has an
  // interface on each: eth0, eth1 and so on. This process is on the first alone.
  Network(std::size_t hosts, std::vector<std::string> prefixes);
  ~Network();

  std::string address(std::size_t host, std::size_t bridge = 0, int port = 7470) const;
  // For a worker that listens on the first bridge.
  WorkerSetup setup(const std::string& name, std::size_t host, int port = 7470) const;
  std::size_t received_bytes(std::size_t host, std::size_t bridge) const;

 private:
  std::vector<std::string> launcher(std::size_t host) const;

  std::vector<std::string> prefixes_;
  // Each holds a namespace open.
  std::deque<Process> hosts_;
};

}  // namespace opchain::testing
