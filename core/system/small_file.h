// Files that are read whole: tokens, configurations, the kernel's settings.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "core/status.h"

namespace opchain {

// Reads pipes too. Fails beyond `max_bytes`, so a wrong path such as /dev/zero does no harm.
Result<std::string> read_small_file(const std::filesystem::path& path, std::size_t max_bytes);

}  // namespace opchain
