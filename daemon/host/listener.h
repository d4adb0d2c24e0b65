// Listening sockets, and the files of the Unix ones.
#pragma once

#include <sys/stat.h>

#include <string>
#include <vector>

#include "core/status.h"
#include "core/system/descriptor.h"
#include "daemon/config/config.h"

namespace opchain::daemon {

// One configured address, with a non-blocking socket for each IP address that it stands for.
class Listener {
 public:
  // A Unix socket is its owner's alone. It replaces a socket that nobody listens on, and nothing
  // else.
  static Result<Listener> open(const Address& address, const Config& config);
  // It has no file, and any process of this network namespace can connect to it.
  static Result<Listener> open_abstract(const std::string& name);

  Listener(Listener&&) = default;
  Listener& operator=(Listener&&) = delete;
  // Removes the socket's file, unless something else has taken its place.
  ~Listener();

  // With the port that was chosen.
  const Address& address() const { return address_; }
  const std::vector<Descriptor>& sockets() const { return sockets_; }

 private:
  explicit Listener(Address address) : address_(std::move(address)) {}

  Status open_unix();
  Status open_tcp(const Config& config);

  Address address_;
  std::vector<Descriptor> sockets_;
  struct stat file_ = {};
};

}  // namespace opchain::daemon
