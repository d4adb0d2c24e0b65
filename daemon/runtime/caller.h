// Who a call or a session acts for.
#pragma once

#include <cstdint>
#include <string>

namespace opchain::daemon {

enum class Role : std::uint8_t { kClient, kAdmin };

struct Caller {
  // Whether it may see and end the sessions, and replace and remove the publications, of `owner`.
  bool manages(const std::string& owner) const { return role == Role::kAdmin || name == owner; }

  // That of its token.
  std::string name;
  Role role = Role::kClient;
  // A digest of the token, or nothing if it came through a Unix socket.
  std::string fingerprint = {};

  bool operator==(const Caller&) const = default;
};

}  // namespace opchain::daemon
