// AdminClient's templates, for the files that name a service's stub.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include "client/ctl/admin_client.h"

namespace opchain::ctl {

// A call whose every step has a time limit. A gRPC deadline would cover the whole transfer.
class AdminClient::Stream {
 public:
  Stream(const AdminClient& client, const std::atomic<bool>& interrupted);
  ~Stream();

  // Waits for the step that was begun on `queue`, and returns whether it went well.
  bool await_step();
  // Throws unless the call has succeeded.
  void check(const grpc::Status& result) const;

  grpc::CompletionQueue queue;
  grpc::ClientContext context;

 private:
  const AdminClient& client_;
  const std::atomic<bool>& interrupted_;
  bool stalled_ = false;
};

template <class Stub, class Request, class Response>
Response AdminClient::call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                        Response*),
                           const Request& request) const {
  grpc::ClientContext context;
  authorize(context);
  context.set_deadline(std::chrono::system_clock::now() + timeout());
  Stub stub(channel());
  Response response;
  check((stub.*method)(&context, request, &response), context);
  return response;
}

template <class Stub, class Request, class Message, class Consume>
void AdminClient::read(StreamMethod<Stub, Request, Message> method, const Request& request,
                       const std::atomic<bool>& interrupted, const Consume& consume) const {
  Stub stub(channel());
  Stream stream(*this, interrupted);
  const auto reader = (stub.*method)(&stream.context, request, &stream.queue, &stream);
  Message message;
  for (bool open = stream.await_step(); open;) {
    reader->Read(&message, &stream);
    open = stream.await_step();
    if (open) consume(message);
  }
  grpc::Status result;
  reader->Finish(&result, &stream);
  stream.await_step();
  stream.check(result);
}

}  // namespace opchain::ctl
