#include "core/system/socket_address.h"

#include <netdb.h>
#include <netinet/in.h>

#include <array>
#include <cstring>
#include <memory>

namespace opchain {
namespace {

Address numeric_form(const sockaddr_storage& storage, socklen_t size) {
  std::array<char, NI_MAXHOST> host = {};
  ::getnameinfo(reinterpret_cast<const sockaddr*>(&storage), size, host.data(), host.size(),
                nullptr, 0, NI_NUMERICHOST);
  // The port is in the same place in both families.
  const std::uint16_t port = ntohs(reinterpret_cast<const sockaddr_in&>(storage).sin_port);
  return {.host = host.data(), .port = port};
}

std::optional<Address> end_of(int socket, int (*get_name)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage = {};
  socklen_t size = sizeof storage;
  if (get_name(socket, reinterpret_cast<sockaddr*>(&storage), &size) != 0) return std::nullopt;
  if (storage.ss_family != AF_INET && storage.ss_family != AF_INET6) return std::nullopt;
  return numeric_form(storage, size);
}

}  // namespace

Result<std::vector<SocketAddress>> look_up(const Address& address) {
  addrinfo hints = {};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  const std::string port = std::to_string(address.port);
  if (const int error = ::getaddrinfo(address.host.c_str(), port.c_str(), &hints, &first)) {
    return invalid("{}", ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, ::freeaddrinfo);

  std::vector<SocketAddress> found;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    sockaddr_storage storage = {};
    std::memcpy(&storage, entry->ai_addr, entry->ai_addrlen);
    found.push_back({storage, entry->ai_addrlen, numeric_form(storage, entry->ai_addrlen)});
  }
  return found;
}

std::optional<Address> remote_end(int socket) { return end_of(socket, ::getpeername); }

std::optional<Address> local_end(int socket) { return end_of(socket, ::getsockname); }

}  // namespace opchain
