// Where a worker listens: unix:PATH, host:port or [v6]:port, the last two also after NAME@.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/status.h"

namespace opchain {

struct Address {
  static constexpr std::uint16_t kDefaultPort = 7470;

  // Either an absolute path,
  std::string path = {};
  // or a host, without brackets, and a port. A listener's port 0 means any free one.
  std::string host = {};
  std::uint16_t port = kDefaultPort;
  // NAME@host:port: what the worker's certificate must say, if not `host`.
  std::string name = {};

  bool is_unix() const { return !path.empty(); }
  // Every interface, which can be listened on but not dialled.
  bool is_wildcard() const { return host == "0.0.0.0" || host == "::"; }
  // By its text alone.
  bool is_loopback() const {
    return host == "localhost" || host == "::1" ||
           (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
  }
  bool operator==(const Address&) const = default;
};

// A relative path is made absolute. The error quotes the text and names the fault.
Result<Address> parse_address(std::string_view text);
// The form that parse_address() reads.
std::string to_string(const Address& address);

// What this machine calls itself. It is for labels, and is never looked up.
std::string host_name();

// Just the place. Two addresses that are equal in this form reach the same listener.
inline Address without_name(Address address) {
  address.name.clear();
  return address;
}

// Whether `text` is all:NAME[:PORT], which resolve_workers() reads and parse_address() doesn't.
// In all:7470, "all" is a host.
bool names_all_workers(std::string_view text);
// What follows "all:". Its name is set, to the host unless NAME@ says otherwise.
Result<Address> parse_all_workers(std::string_view text);

// Where a listener's bulk endpoint is: at PATH.bulk, or the next port.
inline Address bulk_address(Address listener) {
  if (listener.is_unix()) listener.path += ".bulk";
  if (listener.port != UINT16_MAX) ++listener.port;
  return listener;
}

// Where a worker listens, and a client looks, when given no address: opchain-UID/worker.sock in
// $TMPDIR, or else in /tmp.
Address default_address();
// Any user can create names in /tmp. Before binding or dialling the default address, this makes
// its folder, or checks that the folder is this user's alone; nobody else can then replace it.
Status secure_default_address();

}  // namespace opchain
