#include "daemon/run.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "core/text.h"
#include "daemon/config/config.h"
#include "daemon/host/host.h"
#include "daemon/server/server.h"

namespace opchain::daemon {

int run(int argc, const char* const* argv,
        const std::function<std::unique_ptr<Device>(std::size_t)>& make_device) {
  std::variant<Config, int> configured = configure(argc, argv);
  if (const int* const exit_status = std::get_if<int>(&configured)) return *exit_status;
  auto& config = std::get<Config>(configured);
  spdlog::set_default_logger(spdlog::stderr_logger_mt("opchaind"));
  spdlog::set_level(spdlog::level::from_str(config.log_level));
  const auto give_up = [](const Status& status) {
    fmt::print(stderr, "opchaind: {}\n", status.message());
    return EXIT_FAILURE;
  };

  const Result<std::unique_ptr<Host>> host = Host::bind(config);
  if (!host.ok()) return give_up(host.status());
  config.listen = (*host)->addresses();

  std::vector<std::unique_ptr<Device>> devices;
  devices.push_back(make_device(config.threads));
  const Result<std::unique_ptr<Server>> server = Server::start(config, std::move(devices));
  if (!server.ok()) return give_up(server.status());
  spdlog::info("version {}, threads {}, memory limit {}", OPCHAIN_VERSION, config.threads,
               format_bytes(config.memory_limit_bytes));

  const std::chrono::milliseconds grace =
      (*host)->serve([&](Descriptor connection) { (*server)->accept(std::move(connection)); });
  (*server)->drain(grace);
  return EXIT_SUCCESS;
}

}  // namespace opchain::daemon
