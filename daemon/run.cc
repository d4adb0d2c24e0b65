#include "daemon/run.h"

#include <spdlog/spdlog.h>

#include "core/system/private_folder.h"
#include "core/text.h"
#include "daemon/config/config.h"
#include "daemon/devices/cuda/cuda_devices.h"
#include "daemon/host/host.h"
#include "daemon/host/logging.h"
#include "daemon/server/server.h"

namespace opchain::daemon {

namespace {

// The worker runs what it finds there, so nobody else may be able to put anything in it.
Status open_kernel_cache(Config& config) {
  if (config.kernel_cache.empty()) return {};
  std::error_code ignored;
  std::filesystem::path folder = std::filesystem::weakly_canonical(config.kernel_cache, ignored);
  if (folder.empty()) folder = config.kernel_cache;
  if (!folder.has_filename()) folder = folder.parent_path();
  std::filesystem::create_directories(folder.parent_path(), ignored);
  Status status = make_private_folder(folder);
  if (status.ok()) return status;
  if (!config.kernel_cache_is_default) {
    return failure(status.code(), "kernel_cache: {}", status.message());
  }
  spdlog::info("compiled kernels won't be kept: {}", status.message());
  config.kernel_cache.clear();
  return {};
}

// A GPU takes a second and half a gigabyte to open, which a worker spends at once only if asked to.
Status add_gpus(Config& config, std::vector<std::unique_ptr<Device>>& devices) {
  config.cuda = "not used: the gpus setting is none";
  if (config.gpus.kind == GpuChoice::Kind::kNone) return {};
  const bool required = config.gpus.kind == GpuChoice::Kind::kRequired;
  Result<CudaDevices> found =
      find_cuda_devices(config.gpus.ordinals, {config.threads, config.kernel_cache});
  if (!found.ok()) {
    config.cuda = "not used: " + found.status().message();
    return required ? failure(found.status().code(), "gpus: {}", found.status().message())
                    : Status();
  }
  config.cuda = found->description;
  for (std::unique_ptr<Device>& gpu : found->devices) {
    if (const Status opened = required ? gpu->open() : Status(); !opened.ok()) {
      return failure(opened.code(), "gpus: {}: {}", gpu->name(), opened.message());
    }
    spdlog::info("{} is {}", gpu->name(), gpu->description());
    devices.push_back(std::move(gpu));
  }
  return {};
}

void reload(Server& server, const Result<Config>& config) {
  if (!config.ok()) {
    spdlog::error("got SIGHUP, and changed nothing: {}", config.status().message());
    return;
  }
  server.reload(*config);
  spdlog::set_level(spdlog::level::from_str(config->log_level));
  spdlog::info("reloaded {} tokens{} and the log level", config->tokens.size(),
               config->tls ? ", the certificates" : "");
}

}  // namespace

int run(int argc, const char* const* argv,
        const std::function<std::unique_ptr<Device>(const DeviceOptions&)>& make_device) {
  std::variant<Config, int> configured = configure(argc, argv);
  if (const int* const exit_status = std::get_if<int>(&configured)) return *exit_status;
  const Config& as_given = std::get<Config>(configured);
  Config config = as_given;
  start_logging(config);
  for (const std::string& warning : config.warnings) spdlog::warn("{}", warning);
  const auto give_up = [](const Status& status) {
    fmt::print(stderr, "opchaind: {}\n", status.message());
    return EXIT_FAILURE;
  };

  const Result<std::unique_ptr<Host>> host = Host::bind(config);
  if (!host.ok()) return give_up(host.status());
  config.listen = (*host)->addresses();
  name_logger(config);
  config.bulk = (*host)->bulk_endpoints();

  if (const Status status = open_kernel_cache(config); !status.ok()) return give_up(status);
  std::vector<std::unique_ptr<Device>> devices;
  devices.push_back(make_device({config.threads, config.kernel_cache}));
  if (const Status status = add_gpus(config, devices); !status.ok()) return give_up(status);
  const Result<std::unique_ptr<Server>> server = Server::start(config, std::move(devices));
  if (!server.ok()) return give_up(server.status());
  spdlog::info("version {}, threads {}, memory limit {}", OPCHAIN_VERSION, config.threads,
               format_bytes(config.memory_limit_bytes));

  const std::chrono::milliseconds grace = (*host)->serve({
      .accept = std::bind_front(&Server::accept, server->get()),
      .accept_bulk = std::bind_front(&Server::accept_bulk, server->get()),
      .accept_metrics = std::bind_front(&Server::accept_metrics, server->get()),
      .reload = [&] { reload(**server, reconfigure(argc, argv, as_given)); },
      .probe = std::bind_front(&Server::probe, server->get()),
  });
  (*server)->wind_down(grace);
  return EXIT_SUCCESS;
}

}  // namespace opchain::daemon
