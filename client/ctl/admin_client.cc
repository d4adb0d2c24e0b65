#include "client/ctl/admin_client.h"

#include <grpcpp/completion_queue.h>

#include "core/text.h"
#include "opchain/v1/admin.grpc.pb.h"
#include "proto/channel.h"
#include "proto/convert.h"

namespace opchain::ctl {
namespace {

using Stub = v1::Admin::Stub;
using std::chrono::milliseconds;

// A signal handler can set a flag but can't wake gRPC, so a wait looks at the flag this often.
constexpr milliseconds kInterruptPoll{50};

// A stream whose every step has a time limit. A gRPC deadline would cover the whole transfer.
class ChunkStream {
 public:
  ChunkStream(milliseconds timeout, const std::atomic<bool>& interrupted)
      : timeout_(timeout), interrupted_(interrupted) {}
  ChunkStream(const ChunkStream&) = delete;
  ChunkStream& operator=(const ChunkStream&) = delete;
  ~ChunkStream() {
    context_.TryCancel();
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  grpc::ClientContext& context() { return context_; }

  bool start(Stub& stub, const v1::ObjectName& object) {
    reader_ = stub.AsyncReadObject(&context_, object, &queue_, this);
    return await_step();
  }

  bool read(v1::Chunk& chunk) {
    reader_->Read(&chunk, this);
    return await_step();
  }

  grpc::Status finish() {
    grpc::Status status;
    reader_->Finish(&status, this);
    await_step();
    return stalled_ ? grpc::Status(grpc::DEADLINE_EXCEEDED, "") : status;
  }

 private:
  bool await_step() {
    const auto deadline = std::chrono::steady_clock::now() + timeout_;
    void* tag = nullptr;
    bool ok = false;
    while (queue_.AsyncNext(&tag, &ok, std::chrono::system_clock::now() + kInterruptPoll) ==
           grpc::CompletionQueue::TIMEOUT) {
      stalled_ = std::chrono::steady_clock::now() >= deadline;
      if (stalled_ || interrupted_) context_.TryCancel();
    }
    if (interrupted_) context_.TryCancel();
    return ok;
  }

  milliseconds timeout_;
  const std::atomic<bool>& interrupted_;
  bool stalled_ = false;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReader<v1::Chunk>> reader_;
};

}  // namespace

struct AdminClient::Connection {
  template <class Request, class Response>
  Response call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                const Request& request) {
    grpc::ClientContext context;
    wire::authorize(context, token);
    context.set_deadline(std::chrono::system_clock::now() + timeout);
    Response response;
    check((stub.*method)(&context, request, &response), context);
    return response;
  }

  void check(const grpc::Status& result, const grpc::ClientContext& context) const {
    if (result.error_code() == grpc::DEADLINE_EXCEEDED) {
      throw Error(ErrorCode::kDeadlineExceeded,
                  fmt::format("worker {} did not answer within {} (--timeout)", address,
                              format_duration(timeout)));
    }
    const Status status = wire::call_status(result, context, address);
    if (!status.ok() && status.code() == ErrorCode::kPermissionDenied && token.empty()) {
      throw Error(status.code(), fmt::format("worker {} needs a token: give --token-file, or set "
                                             "OPCHAIN_TOKEN_FILE",
                                             address));
    }
    status.throw_if_failed();
  }

  std::string address;
  std::string token;
  milliseconds timeout;
  Stub stub;
};

AdminClient::AdminClient(const Address& address, std::string token, milliseconds timeout)
    : connection_(std::make_unique<Connection>(to_string(address), std::move(token), timeout,
                                               Stub(wire::dial(address)))) {}
AdminClient::AdminClient(AdminClient&&) noexcept = default;
AdminClient::~AdminClient() = default;

const std::string& AdminClient::address() const { return connection_->address; }

v1::WorkerStatus AdminClient::status() const {
  return connection_->call(&Stub::GetStatus, v1::Empty());
}

v1::ListSessionsResponse AdminClient::list_sessions() const {
  return connection_->call(&Stub::ListSessions, v1::Empty());
}

void AdminClient::end_session(std::uint64_t number) const {
  v1::EndSessionRequest request;
  request.set_number(number);
  connection_->call(&Stub::EndSession, request);
}

v1::ListObjectsResponse AdminClient::list_objects(const v1::ListObjectsRequest& request) const {
  return connection_->call(&Stub::ListObjects, request);
}

v1::InspectObjectResponse AdminClient::inspect_object(const v1::ObjectName& object) const {
  return connection_->call(&Stub::InspectObject, object);
}

void AdminClient::remove_object(const v1::ObjectName& object) const {
  connection_->call(&Stub::RemoveObject, object);
}

void AdminClient::read_object(const v1::ObjectName& object, const std::atomic<bool>& interrupted,
                              const std::function<void(const v1::Chunk&)>& consume) const {
  ChunkStream stream(connection_->timeout, interrupted);
  wire::authorize(stream.context(), connection_->token);
  if (stream.start(connection_->stub, object)) {
    for (v1::Chunk chunk; stream.read(chunk);) {
      if (chunk.has_error()) wire::decode(chunk.error()).throw_if_failed();
      consume(chunk);
    }
  }
  const grpc::Status result = stream.finish();
  if (interrupted) throw Error(ErrorCode::kCancelled, "interrupted");
  connection_->check(result, stream.context());
}

}  // namespace opchain::ctl
