#include "daemon/config/config.h"

#include <spdlog/spdlog.h>

#include <cstdio>
#include <cstdlib>

#include "core/text.h"
#include "daemon/config/command_line.h"
#include "daemon/config/load.h"

namespace opchain::daemon {
namespace {

// Not 1, so that a supervisor can tell that a restart won't help.
constexpr int kExitMistake = 2;

void complain(const std::string& message) { fmt::print(stderr, "opchaind: {}\n", message); }

int refuse(const Status& mistake) {
  complain(mistake.message());
  return kExitMistake;
}

int answer(const std::string& text) {
  fmt::print("{}", text);
  return EXIT_SUCCESS;
}

}  // namespace

std::string worker_name(const Config& config) {
  if (!config.name.empty()) return config.name;
  Address address = config.advertise.value_or(config.listen.front());
  // Every node of a cluster would be called 0.0.0.0:7470.
  if (address.is_wildcard()) address.host = host_name();
  return printable(to_string(address));
}

std::variant<Config, int> configure(int argc, const char* const* argv) {
  const Result<CommandLine> line = parse_command_line(argc, argv);
  if (!line.ok()) return refuse(line.status());
  if (!line->answer.empty()) return answer(line->answer);

  Result<LoadedConfig> loaded = load_config(*line);
  if (!loaded.ok()) return refuse(loaded.status());
  if (!line->check_config) return std::move(loaded->config);
  for (const std::string& warning : loaded->config.warnings) complain(warning);
  return answer(describe(*loaded));
}

Result<Config> reconfigure(int argc, const char* const* argv, const Config& running) {
  const Result<CommandLine> line = parse_command_line(argc, argv);
  if (!line.ok()) return line.status();
  Result<LoadedConfig> loaded = reload_config(*line);
  if (!loaded.ok()) return loaded.status();
  if (loaded->config.tls.has_value() != running.tls.has_value()) {
    return invalid("turning TLS on or off takes a restart");
  }
  for (const Setting& setting : settings()) {
    if (!setting.reloadable && setting.show(loaded->config) != setting.show(running)) {
      spdlog::warn("the change of {} takes a restart", setting.key);
    }
  }
  return std::move(loaded->config);
}

}  // namespace opchain::daemon
