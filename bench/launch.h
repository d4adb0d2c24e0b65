// Workers that are held to one channel.
#pragma once

#include <opchain/opchain.h>

namespace opchain::bench {

// Over loopback TCP or TLS, or if `channel` is empty, with the default settings.
inline Cluster launch_on(const std::string& channel, std::size_t workers,
                         const std::string& credentials = "") {
  if (channel.empty()) return launch(workers);
  LaunchOptions options{
      .tcp = true, .arguments = {"--channel=" + channel}, .session = {.credentials = credentials}};
  if (!credentials.empty()) options.arguments.push_back("--credentials=" + credentials);
  return launch(workers, options);
}

}  // namespace opchain::bench
