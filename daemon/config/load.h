// Merging the sources of settings into a Config.
#pragma once

#include <map>
#include <string>

#include "daemon/config/command_line.h"
#include "daemon/config/config.h"

namespace opchain::daemon {

struct LoadedConfig {
  Config config;
  // By key, the Assignment::origin of each setting that wasn't left to its default.
  std::map<std::string, std::string> origins;
};

// Reads the environment, the configuration file and the credentials. A malformed value is an error
// even where a stronger source overrides it.
Result<LoadedConfig> load_config(const CommandLine& line);
// The same for a worker that has bound its listeners already, and so may be left with no token.
Result<LoadedConfig> reload_config(const CommandLine& line);

// The settings in force as YAML, with their origins as comments. It never shows a secret.
std::string describe(const LoadedConfig& loaded);

}  // namespace opchain::daemon
