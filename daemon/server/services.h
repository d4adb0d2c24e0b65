// The gRPC services. Each is registered while the server is built, and started on the loop.
#pragma once

#include <memory>

#include "core/system/descriptor.h"
#include "daemon/server/frontend.h"

namespace grpc {
class Service;
}

namespace opchain::daemon {

class Service {
 public:
  virtual ~Service() = default;
  virtual grpc::Service& methods() = 0;
  virtual void start(Frontend& frontend) = 0;
};

std::unique_ptr<Service> make_worker_service();
std::unique_ptr<Service> make_admin_service();
std::unique_ptr<Service> make_diagnosis_service();
std::unique_ptr<Service> make_health_service();

// Speaks bulk.proto on a new connection, from the loop. `caller` is for the log.
wire::Detached serve_bulk(Frontend& frontend, Descriptor socket, Channel channel,
                          std::string caller);

}  // namespace opchain::daemon
