#include "daemon/config/endpoints.h"

#include <algorithm>

namespace opchain::daemon {

Result<std::vector<SocketAddress>> permitted_endpoints(const Address& listener,
                                                       const Config& config) {
  if (config.tokens.empty()) {
    return invalid(
        "{} needs a token, as every TCP listener does; make one with `openssl rand -hex 16 > "
        "FILE` and give it as --token-file or token_file, or give credentials from `opchainctl "
        "credentials create`",
        to_string(listener));
  }

  const Result<std::vector<SocketAddress>> found = look_up(listener);
  if (!found.ok()) return invalid("cannot resolve {}: {}", listener.host, found.status().message());

  std::vector<SocketAddress> endpoints;
  for (const SocketAddress& endpoint : *found) {
    const Address& ip = endpoint.numeric;
    if (!config.tls && !config.trusted_network && !ip.is_loopback()) {
      return invalid(
          "{}{} is beyond loopback, and the token and all data would travel unencrypted; give "
          "credentials from `opchainctl credentials create` or, if you "
          "trust that network, say so with --trusted-network or `trusted_network: true`",
          to_string(listener), ip.host == listener.host ? "" : " (" + ip.host + ")");
    }
    if (!std::ranges::contains(endpoints, ip, &SocketAddress::numeric))
      endpoints.push_back(endpoint);
  }
  return endpoints;
}

}  // namespace opchain::daemon
