// The configuration file.
#pragma once

#include <filesystem>
#include <vector>

#include "daemon/config/settings.h"

namespace opchain::daemon {

// Checks the syntax and the keys, but not yet the values. An error names the file and the line.
Result<std::vector<Assignment>> read_yaml_file(const std::filesystem::path& path);

}  // namespace opchain::daemon
