// The tokens that a worker accepts.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/status.h"
#include "daemon/runtime/caller.h"

namespace opchain::daemon {

// A name has several while one replaces another.
struct Token {
  std::string name;
  Role role = Role::kClient;
  std::string secret = {};
  // For all its sessions and publications together, on each device.
  std::size_t quota_bytes = SIZE_MAX;
};

// An error names the file, the line and the key, and never shows a secret.
Result<std::vector<Token>> read_named_tokens(const std::filesystem::path& path);

}  // namespace opchain::daemon
