// The flags of opchaind.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "daemon/config/settings.h"

namespace opchain::daemon {

struct CommandLine {
  // For --help and --version: what to print instead of running.
  std::string answer;

  std::vector<Assignment> assignments;
  std::filesystem::path config_file;
  bool check_config = false;
  std::optional<int> parent_fd;
};

Result<CommandLine> parse_command_line(int argc, const char* const* argv);

}  // namespace opchain::daemon
