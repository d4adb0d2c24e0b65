// The shared libraries that a worker's configuration names, and their ops.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "daemon/plugins/custom_op.h"

namespace opchain::daemon {

// By name.
using CustomOps = std::map<std::string, CustomOp, std::less<>>;

// The libraries stay loaded for good, as they may have started threads.
Result<CustomOps> load_plugins(std::span<const std::filesystem::path> libraries);

}  // namespace opchain::daemon
