// gRPC calls, as objects that coroutines own.
#pragma once

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/async_unary_call.h>

#include "daemon/server/frontend.h"

namespace opchain::daemon {

// A generated service whose requests arrive unparsed, for Rpc::parse().
template <class Generated>
struct Methods : Generated::AsyncService {
  using grpc::Service::RequestAsyncBidiStreaming;
  using grpc::Service::RequestAsyncServerStreaming;
  using grpc::Service::RequestAsyncUnary;

  template <class Request>
  static int index_of(const std::string& name) {
    const google::protobuf::MethodDescriptor* const method =
        Request::descriptor()->file()->pool()->FindMethodByName(
            fmt::format("{}.{}", Generated::service_full_name(), name));
    check_invariant(method != nullptr && method->input_type() == Request::descriptor(),
                    "a handler takes its method's request");
    return method->index();
  }
};

struct Rpc {
  explicit Rpc(Frontend& frontend) : frontend(frontend) { ++frontend.calls; }
  Rpc(const Rpc&) = delete;
  Rpc& operator=(const Rpc&) = delete;
  ~Rpc() { --frontend.calls; }

  Result<Caller> authenticate();
  // Takes what has been received. A large request needs a token, whatever the method.
  Status parse(google::protobuf::Message& request);
  // What to finish the call with. A failure also goes into the trailers, whole.
  grpc::Status conclusion(const Status& status);

  Frontend& frontend;
  grpc::ServerContext context;
  wire::Step step;
  // Pending for a call that has asked to be told of its end, and must last until then.
  wire::Step done;
  grpc::ByteBuffer received;
  bool authenticated = false;
};

template <class Request, class Response>
struct UnaryCall : Rpc {
  using Rpc::Rpc;
  using RequestType = Request;

  template <class Service>
  void expect(Service& service, int method) {
    service.RequestAsyncUnary(method, &context, &received, &writer, frontend.queue, frontend.queue,
                              step.begin());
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
  using RequestType = Request;

  template <class Service>
  void expect(Service& service, int method) {
    service.RequestAsyncServerStreaming(method, &context, &received, &writer, frontend.queue,
                                        frontend.queue, step.begin());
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
struct DuplexCall : Rpc, grpc::internal::AsyncReaderInterface<Request>, private wire::Tag {
  using Rpc::Rpc;
  using RequestType = Request;

  template <class Service>
  void expect(Service& service, int method) {
    service.RequestAsyncBidiStreaming(method, &context, &stream, frontend.queue, frontend.queue,
                                      step.begin());
  }
  // It fails for a message that is refused too, and then `refusal` says why.
  void Read(Request* request, void* next) override {
    request_ = request;
    next_ = static_cast<wire::Tag*>(next);
    stream.Read(&received, tag());
  }

  grpc::ServerAsyncReaderWriter<Response, grpc::ByteBuffer> stream{&context};
  Status refusal;

 private:
  void complete(bool ok) override {
    if (ok) refusal = parse(*request_);
    next_->complete(ok && refusal.ok());
  }

  Request* request_ = nullptr;
  wire::Tag* next_ = nullptr;
};

template <class CallType>
wire::Detached finish_and_forget(std::unique_ptr<CallType> call, Status status) {
  co_await call->finish(status);
  co_await call->done;
}

// Passes each call of one method to `handler`, until the server shuts down.
template <class CallType, class Service, class Handler>
wire::Detached serve(Frontend& frontend, Service& service, std::string name, Handler handler) {
  const int method = Service::template index_of<typename CallType::RequestType>(name);
  while (true) {
    auto call = std::make_unique<CallType>(frontend);
    call->expect(service, method);
    const bool arrived = co_await call->step;
    if (!arrived) co_return;
    if constexpr (requires { call->request; }) {
      if (Status refusal = call->parse(call->request); !refusal.ok()) {
        finish_and_forget(std::move(call), std::move(refusal));
        continue;
      }
    }
    handler(std::move(call));
  }
}

// For a unary method that needs a token and can answer at once.
template <class Service, class Request, class Response>
void serve_unary(Frontend& frontend, Service& service, const char* method,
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
