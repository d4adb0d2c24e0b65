#include "daemon/host/logging.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

namespace opchain::daemon {

void start_logging(const Config& config) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("opchaind"));
  spdlog::set_level(spdlog::level::from_str(config.log_level));
}

}  // namespace opchain::daemon
