#include "daemon/config/config.h"

#include <cstdio>
#include <cstdlib>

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

std::variant<Config, int> configure(int argc, const char* const* argv) {
  const Result<CommandLine> line = parse_command_line(argc, argv);
  if (!line.ok()) return refuse(line.status());
  if (!line->answer.empty()) return answer(line->answer);

  Result<LoadedConfig> loaded = load_config(*line);
  if (!loaded.ok()) return refuse(loaded.status());
  for (const std::string& warning : loaded->warnings) complain(warning);
  if (line->check_config) return answer(describe(*loaded));
  return std::move(loaded->config);
}

}  // namespace opchain::daemon
