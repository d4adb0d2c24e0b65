// Blocking calls to one worker, from any thread. They throw Error.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "core/system/address.h"
#include "opchain/v1/admin.pb.h"

namespace grpc {
class Channel;
template <class Message>
class ClientAsyncReader;
class ClientContext;
class CompletionQueue;
class Status;
}  // namespace grpc

namespace opchain::wire {
class Tls;
}

namespace opchain::ctl {

class AdminClient {
 public:
  // No call waits longer than `timeout` for the worker's next message. `tls` may be null.
  AdminClient(const Address& address, std::string token, std::shared_ptr<wire::Tls> tls,
              std::chrono::milliseconds timeout);
  AdminClient(AdminClient&&) noexcept;
  ~AdminClient();

  // As --worker takes it.
  const std::string& address() const;

  v1::WorkerStatus status() const;
  v1::DrainState drain(const v1::DrainRequest& request) const;
  v1::ListSessionsResponse list_sessions() const;
  void end_session(std::uint64_t number) const;
  v1::ListObjectsResponse list_objects(const v1::ListObjectsRequest& request) const;
  v1::InspectObjectResponse inspect_object(const v1::ObjectName& object) const;
  void remove_object(const v1::ObjectName& object) const;
  // As read() below.
  void read_object(const v1::ObjectName& object, const std::atomic<bool>& interrupted,
                   const std::function<void(const v1::Chunk&)>& consume) const;

  // What to throw if the worker turns out not to know `what`, such as "this command".
  Error too_old_for(std::string_view what) const;

  // The rest reaches any of the worker's services, and needs calls.h.

  // As in call(&v1::Admin::Stub::GetStatus, v1::Empty()).
  template <class Stub, class Request, class Response>
  Response call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                const Request& request) const;

  template <class Stub, class Request, class Message>
  using StreamMethod = std::unique_ptr<grpc::ClientAsyncReader<Message>> (Stub::*)(
      grpc::ClientContext*, const Request&, grpc::CompletionQueue*, void*);

  // For a method such as &v1::Admin::Stub::AsyncReadObject. Passes each message to `consume`, whose
  // own time doesn't count against the timeout. Throws kCancelled soon after `interrupted` is set.
  template <class Stub, class Request, class Message, class Consume>
  void read(StreamMethod<Stub, Request, Message> method, const Request& request,
            const std::atomic<bool>& interrupted, const Consume& consume) const;

 private:
  struct Connection;
  class Stream;

  std::shared_ptr<grpc::Channel> channel() const;
  std::chrono::milliseconds timeout() const;
  void authorize(grpc::ClientContext& context) const;
  void check(const grpc::Status& result, const grpc::ClientContext& context) const;

  std::unique_ptr<Connection> connection_;
};

}  // namespace opchain::ctl
