// Workers that are held to one channel.
#pragma once

#include <opchain/opchain.h>

namespace opchain::bench {

// Over loopback TCP, or if `channel` is empty, with the default settings.
inline Cluster launch_on(const std::string& channel, std::size_t workers) {
  if (channel.empty()) return launch(workers);
  return launch(workers, {.tcp = true, .arguments = {"--channel=" + channel}});
}

}  // namespace opchain::bench
