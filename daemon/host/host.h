// The worker as a process on its host: listening sockets, signals, and the news to a supervisor.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include "core/status.h"
#include "core/system/descriptor.h"
#include "daemon/config/config.h"

namespace opchain::daemon {

class Host {
 public:
  using Accept = std::function<void(Descriptor)>;
  // All are called on the thread that serves.
  struct Handlers {
    // A new connection is non-blocking, and without Nagle's delay.
    Accept accept;
    Accept accept_bulk;
    Accept accept_metrics;
    // On SIGHUP.
    std::function<void()> reload;
    // For systemd's watchdog: calls its argument, on any thread, if the worker is alive.
    std::function<void(std::function<void()>)> probe;
  };

  // Binds exactly the configured addresses and their bulk endpoints, and takes over SIGTERM,
  // SIGINT, SIGHUP and SIGPIPE.
  static Result<std::unique_ptr<Host>> bind(const Config& config);

  virtual ~Host() = default;

  // With the ports that were chosen.
  virtual const std::vector<Address>& addresses() const = 0;
  virtual const BulkEndpoints& bulk_endpoints() const = 0;

  // Tells the parent and systemd that the worker is ready. On SIGTERM, SIGINT or the parent's end
  // it closes the listeners and returns how long running work may go on.
  virtual std::chrono::milliseconds serve(const Handlers& handlers) = 0;
};

}  // namespace opchain::daemon
