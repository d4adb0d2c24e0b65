#include "daemon/config/endpoints.h"

#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

namespace opchain::daemon {
namespace {

bool is_loopback(const sockaddr& address) {
  if (address.sa_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
  }
  const in_addr_t ip = ntohl(reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr);
  return ip >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

SocketAddress to_endpoint(const addrinfo& info) {
  SocketAddress endpoint{{}, info.ai_addrlen, numeric_host(info.ai_addr, info.ai_addrlen)};
  std::memcpy(&endpoint.storage, info.ai_addr, info.ai_addrlen);
  return endpoint;
}

}  // namespace

Result<std::vector<SocketAddress>> permitted_endpoints(const Address& listener,
                                                       const Config& config) {
  if (config.tokens.empty()) {
    return invalid(
        "{} needs a token, as every TCP listener does; make one with `openssl rand -hex 16 > "
        "FILE` and give it as --token-file or token_file, or give credentials from `opchainctl "
        "credentials create`",
        to_string(listener));
  }

  addrinfo hints = {};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const std::string port = std::to_string(listener.port);
  if (const int error = ::getaddrinfo(listener.host.c_str(), port.c_str(), &hints, &found)) {
    return invalid("cannot resolve {}: {}", listener.host, ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);

  std::vector<SocketAddress> endpoints;
  for (; found != nullptr; found = found->ai_next) {
    SocketAddress endpoint = to_endpoint(*found);
    if (!config.tls && !config.trusted_network && !is_loopback(*found->ai_addr)) {
      return invalid(
          "{}{} is beyond loopback, and the token and all data would travel unencrypted; give "
          "credentials from `opchainctl credentials create` or, if you "
          "trust that network, say so with --trusted-network or `trusted_network: true`",
          to_string(listener), endpoint.ip == listener.host ? "" : " (" + endpoint.ip + ")");
    }
    if (!std::ranges::contains(endpoints, endpoint.ip, &SocketAddress::ip)) {
      endpoints.push_back(std::move(endpoint));
    }
  }
  return endpoints;
}

}  // namespace opchain::daemon
