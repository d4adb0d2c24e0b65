// grpc.health.v1.Health, which needs no token. gRPC's own implementation would bring polling
// threads of its own; this one answers from the loop, so an answer also shows that the loop turns.
#include "daemon/server/call.h"
#include "daemon/server/services.h"
#include "grpc/health/v1/health.pb.h"

namespace opchain::daemon {

namespace health = grpc::health::v1;
using Response = health::HealthCheckResponse;
using CheckCall = UnaryCall<health::HealthCheckRequest, Response>;

// In an unnamed namespace, it crashes GCC 16.2 when this file is compiled in a batch.
struct WatchCall final : StreamingCall<health::HealthCheckRequest, Response> {
  struct Ending final : wire::Tag {
    explicit Ending(WatchCall& call) : call(call) {}

    void complete(bool /*ok*/) override {
      // Only one of the two can have a waiter, which may destroy the call.
      const bool was_watching = call.changed.pending();
      call.done.complete(true);
      if (was_watching) call.changed.complete(false);
    }

    WatchCall& call;
  };

  explicit WatchCall(Frontend& frontend) : StreamingCall(frontend) {
    context.AsyncNotifyWhenDone(ending.tag());
    done.begin();
  }

  Ending ending{*this};
  wire::Step changed;
};

namespace {

Response state_of(const Frontend& frontend, const std::string& service) {
  Response response;
  if (service.empty() || service == "opchain.v1.Worker" || service == "opchain.v1.Admin") {
    response.set_status(frontend.serving() ? Response::SERVING : Response::NOT_SERVING);
  } else {
    response.set_status(Response::SERVICE_UNKNOWN);
  }
  return response;
}

void check(std::unique_ptr<CheckCall> call) {
  call->response = state_of(call->frontend, call->request.service());
  const bool known = call->response.status() != Response::SERVICE_UNKNOWN;
  finish_and_forget(std::move(call),
                    known ? Status() : failure(ErrorCode::kNotFound, "there is no such service"));
}

// It ends when the worker begins to shut down.
wire::Detached watch(std::unique_ptr<WatchCall> call) {
  Frontend& frontend = call->frontend;
  for (std::optional<Response::ServingStatus> told; call->done.pending();) {
    const Response state = state_of(frontend, call->request.service());
    if (told != state.status()) {
      told = state.status();
      co_await call->write(state);
    } else if (frontend.stopping) {
      break;
    } else {
      frontend.health_watchers.insert(&call->changed);
      call->changed.begin();
      co_await call->changed;
      frontend.health_watchers.erase(&call->changed);
    }
  }
  co_await call->finish(Status());
  co_await call->done;
}

class HealthService final : public Service {
 public:
  grpc::Service& methods() override { return methods_; }

  void start(Frontend& frontend) override {
    serve<CheckCall>(frontend, methods_, "Check", check);
    serve<WatchCall>(frontend, methods_, "Watch", watch);
  }

 private:
  Methods methods_{*Response::descriptor(), "Health"};
};

}  // namespace

std::unique_ptr<Service> make_health_service() { return std::make_unique<HealthService>(); }

}  // namespace opchain::daemon
