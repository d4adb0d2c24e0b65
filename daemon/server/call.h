// gRPC calls, as objects that coroutines own.
#pragma once

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/async_stream.h>

#include "daemon/server/frontend.h"
#include "daemon/server/methods.h"

namespace opchain::daemon {

struct Rpc {
  explicit Rpc(Frontend& frontend) : frontend(frontend) { ++frontend.calls; }
  Rpc(const Rpc&) = delete;
  Rpc& operator=(const Rpc&) = delete;
  ~Rpc() { --frontend.calls; }

  Result<Caller> authenticate();
  // Takes the bytes. A large request needs a token, whatever the method.
  Status parse(grpc::ByteBuffer& bytes, google::protobuf::Message& request);
  // What to finish the call with. A failure also goes into the trailers, whole.
  grpc::Status conclusion(const Status& status);

  Frontend& frontend;
  grpc::ServerContext context;
  wire::Step step;
  // Pending for a call that has asked to be told of its end, and must last until then.
  wire::Step done;
  bool authenticated = false;
};

template <class Request, class Response>
struct DuplexCall : Rpc, grpc::internal::AsyncReaderInterface<Request>, private wire::Tag {
  using Rpc::Rpc;
  using RequestType = Request;

  // It fails for a message that is refused too, and then `refusal` says why.
  void Read(Request* request, void* next) override {
    request_ = request;
    next_ = static_cast<wire::Tag*>(next);
    stream.Read(&received_, tag());
  }

  grpc::ServerAsyncReaderWriter<Response, grpc::ByteBuffer> stream{&context};
  Status refusal;

 private:
  void complete(bool ok) override {
    if (ok) refusal = parse(received_, *request_);
    next_->complete(ok && refusal.ok());
  }

  grpc::ByteBuffer received_;
  Request* request_ = nullptr;
  wire::Tag* next_ = nullptr;
};

// The two kinds with one request, which has been read when their handler gets them.
template <class Request, class Response>
struct StreamingCall : DuplexCall<Request, Response> {
  using DuplexCall<Request, Response>::DuplexCall;

  wire::Step& write(const Response& response) {
    this->stream.Write(response, this->step.begin());
    return this->step;
  }
  wire::Step& finish(const Status& status) {
    this->stream.Finish(this->conclusion(status), this->step.begin());
    return this->step;
  }

  Request request;
};

template <class Request, class Response>
struct UnaryCall : StreamingCall<Request, Response> {
  using StreamingCall<Request, Response>::StreamingCall;

  wire::Step& finish(const Status& status) {
    if (!status.ok()) return StreamingCall<Request, Response>::finish(status);
    this->stream.WriteAndFinish(response, {}, grpc::Status::OK, this->step.begin());
    return this->step;
  }

  Response response;
};

template <class CallType>
wire::Detached finish_and_forget(std::unique_ptr<CallType> call, Status status) {
  co_await call->finish(status);
  co_await call->done;
}

template <class CallType, class Handler>
wire::Detached read_request(std::unique_ptr<CallType> call, Handler handler) {
  call->Read(&call->request, call->step.begin());
  const bool read = co_await call->step;
  if (read) {
    handler(std::move(call));
  } else {
    Status refusal = call->refusal.ok() ? invalid("the call has no request") : call->refusal;
    finish_and_forget(std::move(call), std::move(refusal));
  }
}

// Passes each call of one method to `handler`, until the server shuts down.
template <class CallType, class Handler>
wire::Detached serve(Frontend& frontend, Methods& methods, std::string name, Handler handler) {
  const int method = methods.index_of(name, *CallType::RequestType::descriptor());
  while (true) {
    auto call = std::make_unique<CallType>(frontend);
    methods.RequestAsyncBidiStreaming(method, &call->context, &call->stream, frontend.queue,
                                      frontend.queue, call->step.begin());
    const bool arrived = co_await call->step;
    if (!arrived) co_return;
    frontend.gate.notice(call->context);
    if constexpr (requires { call->request; }) {
      read_request(std::move(call), handler);
    } else {
      handler(std::move(call));
    }
  }
}

// For a unary method that needs a token and can answer at once.
template <class Request, class Response>
void serve_unary(
    Frontend& frontend, Methods& methods, const char* method,
    const std::function<Status(Frontend&, const Caller&, const Request&, Response&)>& handler) {
  using Unary = UnaryCall<Request, Response>;
  serve<Unary>(frontend, methods, method, [handler](std::unique_ptr<Unary> call) {
    const Result<Caller> caller = call->authenticate();
    Status status = caller.status();
    if (status.ok()) status = handler(call->frontend, *caller, call->request, call->response);
    finish_and_forget(std::move(call), std::move(status));
  });
}

template <class Request, class Response>
void serve_unary(Frontend& frontend, Methods& methods, const char* method,
                 Status (*handler)(Frontend&, const Caller&, const Request&, Response&)) {
  serve_unary(frontend, methods, method, std::function(handler));
}

}  // namespace opchain::daemon
