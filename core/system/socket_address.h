// IP addresses as the system has them: those of a name, and those of a connection's ends.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <vector>

#include "core/system/address.h"

namespace opchain {

struct SocketAddress {
  sockaddr_storage storage;
  socklen_t size;
  // The same as text.
  Address numeric;
};

// What the address's host stands for, in the resolver's order. It blocks. An error gives the reason
// alone.
Result<std::vector<SocketAddress>> look_up(const Address& address);

// Nothing unless the socket is a connected TCP one.
std::optional<Address> remote_end(int socket);
std::optional<Address> local_end(int socket);

}  // namespace opchain
