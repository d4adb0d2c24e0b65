// gRPC calls, as objects that coroutines own.
#pragma once

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/async_unary_call.h>

#include "daemon/server/frontend.h"

namespace opchain::daemon {

struct Rpc {
  explicit Rpc(Frontend& frontend) : frontend(frontend) { ++frontend.calls; }
  Rpc(const Rpc&) = delete;
  Rpc& operator=(const Rpc&) = delete;
  ~Rpc() { --frontend.calls; }

  Result<Caller> authenticate() { return frontend.gate.authenticate(context); }
  // What to finish the call with. A failure also goes into the trailers, whole.
  grpc::Status conclusion(const Status& status);

  Frontend& frontend;
  grpc::ServerContext context;
  wire::Step step;
};

template <class Request, class Response>
struct UnaryCall : Rpc {
  using Rpc::Rpc;

  template <class Service, class Method>
  void expect(Service& service, Method method) {
    (service.*method)(&context, &request, &writer, frontend.queue, frontend.queue, step.begin());
  }
  wire::Step& finish(const Status& status) {
    writer.Finish(response, conclusion(status), step.begin());
    return step;
  }

  Request request;
  Response response;
  grpc::ServerAsyncResponseWriter<Response> writer{&context};
};

template <class Request, class Response>
struct StreamingCall : Rpc {
  using Rpc::Rpc;

  template <class Service, class Method>
  void expect(Service& service, Method method) {
    (service.*method)(&context, &request, &writer, frontend.queue, frontend.queue, step.begin());
  }
  wire::Step& write(const Response& response) {
    writer.Write(response, step.begin());
    return step;
  }
  wire::Step& finish(const Status& status) {
    writer.Finish(conclusion(status), step.begin());
    return step;
  }

  Request request;
  grpc::ServerAsyncWriter<Response> writer{&context};
};

template <class Request, class Response>
struct DuplexCall : Rpc {
  using Rpc::Rpc;

  template <class Service, class Method>
  void expect(Service& service, Method method) {
    (service.*method)(&context, &stream, frontend.queue, frontend.queue, step.begin());
  }

  grpc::ServerAsyncReaderWriter<Response, Request> stream{&context};
};

// Passes each call of one method to `handler`, until the server shuts down.
template <class CallType, class Service, class Method, class Handler>
wire::Detached serve(Frontend& frontend, Service& service, Method method, Handler handler) {
  while (true) {
    auto call = std::make_unique<CallType>(frontend);
    call->expect(service, method);
    const bool arrived = co_await call->step;
    if (!arrived) co_return;
    handler(std::move(call));
  }
}

template <class CallType>
wire::Detached finish_and_forget(std::unique_ptr<CallType> call, Status status) {
  co_await call->finish(status);
}

// For a unary method that needs a token and can answer at once.
template <class Service, class Method, class Request, class Response>
void serve_unary(Frontend& frontend, Service& service, Method method,
                 Status (*handler)(Frontend&, const Caller&, const Request&, Response&)) {
  using Unary = UnaryCall<Request, Response>;
  serve<Unary>(frontend, service, method, [handler](std::unique_ptr<Unary> call) {
    const Result<Caller> caller = call->authenticate();
    Status status = caller.status();
    if (status.ok()) status = handler(call->frontend, *caller, call->request, call->response);
    finish_and_forget(std::move(call), std::move(status));
  });
}

}  // namespace opchain::daemon
