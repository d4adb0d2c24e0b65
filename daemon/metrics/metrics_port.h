// Serves GET /metrics to whoever has a token.
#pragma once

#include <chrono>
#include <string>

#include "core/status.h"
#include "core/system/descriptor.h"
#include "proto/task.h"

namespace opchain::daemon {

struct Figures;
struct Frontend;
struct HttpRequest;

// This belongs to the loop's thread, and its bytes move on the reactor's. A connection is one of
// DataPlane::connections, so it ends when those do. It carries one request, and is cut after
// limits.stranger_timeout, or when it is the oldest of too many.
class MetricsPort {
 public:
  wire::Detached serve(Frontend& frontend, Descriptor socket);

 private:
  // These two begin and end on the reactor.
  wire::Async<Status> converse(Frontend& frontend, Descriptor socket, const std::string& peer);
  wire::Async<std::string> answer(Frontend& frontend, const HttpRequest& request,
                                  const std::string& peer);

  Figures read_figures(Frontend& frontend) const;

  const std::chrono::system_clock::time_point started_ = std::chrono::system_clock::now();
};

}  // namespace opchain::daemon
