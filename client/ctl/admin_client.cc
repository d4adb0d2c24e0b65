#include "client/ctl/admin_client.h"

#include <mutex>

#include "client/ctl/calls.h"
#include "core/text.h"
#include "opchain/v1/admin.grpc.pb.h"
#include "proto/channel.h"
#include "proto/convert.h"
#include "proto/refusal.h"

namespace opchain::ctl {
namespace {

using Stub = v1::Admin::Stub;
using std::chrono::milliseconds;

// A signal handler can set a flag but can't wake gRPC, so a wait looks at the flag this often.
constexpr milliseconds kInterruptPoll{50};

}  // namespace

struct AdminClient::Connection {
  Address target;
  std::string address;
  std::string token;
  std::shared_ptr<wire::Tls> tls;
  milliseconds timeout;

  std::mutex mutex = {};
  // Null until a call needs it.
  std::shared_ptr<grpc::Channel> channel = nullptr;
};

AdminClient::AdminClient(const Address& address, std::string token, std::shared_ptr<wire::Tls> tls,
                         milliseconds timeout)
    : connection_(std::make_unique<Connection>(address, to_string(address), std::move(token),
                                               std::move(tls), timeout)) {}
AdminClient::AdminClient(AdminClient&&) noexcept = default;
AdminClient::~AdminClient() = default;

const std::string& AdminClient::address() const { return connection_->address; }
milliseconds AdminClient::timeout() const { return connection_->timeout; }

v1::WorkerStatus AdminClient::status() const { return call(&Stub::GetStatus, v1::Empty()); }

v1::DrainState AdminClient::drain(const v1::DrainRequest& request) const {
  return call(&Stub::Drain, request);
}

v1::ListSessionsResponse AdminClient::list_sessions() const {
  return call(&Stub::ListSessions, v1::Empty());
}

void AdminClient::end_session(std::uint64_t number) const {
  v1::EndSessionRequest request;
  request.set_number(number);
  call(&Stub::EndSession, request);
}

v1::ListObjectsResponse AdminClient::list_objects(const v1::ListObjectsRequest& request) const {
  return call(&Stub::ListObjects, request);
}

v1::InspectObjectResponse AdminClient::inspect_object(const v1::ObjectName& object) const {
  return call(&Stub::InspectObject, object);
}

void AdminClient::remove_object(const v1::ObjectName& object) const {
  call(&Stub::RemoveObject, object);
}

void AdminClient::read_object(const v1::ObjectName& object, const std::atomic<bool>& interrupted,
                              const std::function<void(const v1::Chunk&)>& consume) const {
  read(&Stub::AsyncReadObject, object, interrupted, [&](const v1::Chunk& chunk) {
    if (chunk.has_error()) wire::decode(chunk.error()).throw_if_failed();
    consume(chunk);
  });
}

Error AdminClient::too_old_for(std::string_view what) const {
  return {ErrorCode::kVersionMismatch,
          fmt::format("worker {} is too old for {}: upgrade it to opchain {}", address(), what,
                      OPCHAIN_VERSION)};
}

std::shared_ptr<grpc::Channel> AdminClient::channel() const {
  const std::lock_guard lock(connection_->mutex);
  if (!connection_->channel)
    connection_->channel = wire::dial(connection_->target, connection_->tls);
  return connection_->channel;
}

void AdminClient::authorize(grpc::ClientContext& context) const {
  wire::authorize(context, connection_->token);
}

void AdminClient::check(const grpc::Status& result, const grpc::ClientContext& context) const {
  if (result.ok()) return;
  if (result.error_code() == grpc::UNAVAILABLE || result.error_code() == grpc::DEADLINE_EXCEEDED) {
    // The next call dials afresh. gRPC would back off for up to two minutes.
    const std::lock_guard lock(connection_->mutex);
    connection_->channel.reset();
  }
  if (result.error_code() == grpc::DEADLINE_EXCEEDED) {
    throw Error(ErrorCode::kDeadlineExceeded,
                fmt::format("worker {} did not answer within {} (--timeout)", address(),
                            format_duration(timeout())));
  }
  const Status status = wire::call_status(result, context, address());
  if (result.error_code() == grpc::UNIMPLEMENTED && status.code() == ErrorCode::kWorkerLost) {
    throw too_old_for("this command");
  }
  if (result.error_code() == grpc::UNAVAILABLE && status.code() == ErrorCode::kWorkerLost) {
    const Duration patience = std::min<Duration>(timeout(), wire::kRefusalPatience);
    wire::find_refusal(connection_->target, connection_->tls, patience).throw_if_failed();
  }
  if (status.code() == ErrorCode::kPermissionDenied && connection_->token.empty()) {
    throw Error(status.code(), fmt::format("worker {} needs a token: give --credentials or "
                                           "--token-file, or set OPCHAIN_TOKEN_FILE",
                                           address()));
  }
  throw status.error();
}

AdminClient::Stream::Stream(const AdminClient& client, const std::atomic<bool>& interrupted)
    : client_(client), interrupted_(interrupted) {
  client.authorize(context);
}

AdminClient::Stream::~Stream() {
  context.TryCancel();
  queue.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok);) {
  }
}

bool AdminClient::Stream::await_step() {
  const auto deadline = std::chrono::steady_clock::now() + client_.timeout();
  void* tag = nullptr;
  bool ok = false;
  while (queue.AsyncNext(&tag, &ok, std::chrono::system_clock::now() + kInterruptPoll) ==
         grpc::CompletionQueue::TIMEOUT) {
    stalled_ = stalled_ || std::chrono::steady_clock::now() >= deadline;
    if (stalled_ || interrupted_) context.TryCancel();
  }
  if (interrupted_) context.TryCancel();
  return ok;
}

void AdminClient::Stream::check(const grpc::Status& result) const {
  if (interrupted_) throw Error(ErrorCode::kCancelled, "interrupted");
  client_.check(stalled_ ? grpc::Status(grpc::DEADLINE_EXCEEDED, "") : result, context);
}

}  // namespace opchain::ctl
