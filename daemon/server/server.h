// A worker behind its gRPC services.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include "core/system/descriptor.h"
#include "daemon/config/config.h"
#include "daemon/devices/device.h"

namespace opchain::daemon {

class Server {
 public:
  // `config.listen` is only reported: connections come through accept().
  static Result<std::unique_ptr<Server>> start(const Config& config,
                                               std::vector<std::unique_ptr<Device>> devices);

  // Closes every session, which resolves all that its client waits for.
  virtual ~Server() = default;

  virtual void accept(Descriptor connection) = 0;
  virtual void accept_bulk(Descriptor connection) = 0;
  virtual void accept_metrics(Descriptor connection) = 0;

  // Takes the tokens and the certificates, and closes the sessions whose token has gone.
  virtual void reload(const Config& config) = 0;
  // Calls `answer` from the loop, and so never if that is stuck.
  virtual void probe(std::function<void()> answer) = 0;

  // Refuses new sessions, and waits until no work is left or `grace` has passed.
  virtual void wind_down(std::chrono::milliseconds grace) = 0;
};

}  // namespace opchain::daemon
