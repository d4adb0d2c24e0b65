#include "daemon/server/frontend.h"

#include "core/system/secrets.h"
#include "core/text.h"
#include "daemon/server/call.h"
#include "daemon/server/endpoint.h"
#include "daemon/server/parsed_size.h"
#include "proto/channel.h"
#include "proto/convert.h"

namespace opchain::daemon {
namespace {

grpc::StatusCode grpc_code(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument:
      return grpc::INVALID_ARGUMENT;
    case ErrorCode::kLimitExceeded:
      return grpc::RESOURCE_EXHAUSTED;
    case ErrorCode::kNotFound:
      return grpc::NOT_FOUND;
    case ErrorCode::kPermissionDenied:
      return grpc::UNAUTHENTICATED;
    case ErrorCode::kWorkerLost:
      return grpc::UNAVAILABLE;
    default:
      return grpc::FAILED_PRECONDITION;
  }
}

Result<std::shared_ptr<Endpoint>> check_ticket(Frontend& frontend, const Ticket& ticket,
                                               std::string_view key_suffix,
                                               std::string_view caller) {
  const auto found = frontend.numbered.find(ticket.session);
  if (found == frontend.numbered.end() || frontend.restarted_since(ticket.incarnation)) {
    return frontend.no_session(ticket.incarnation);
  }
  if (same_secret(ticket.proof,
                  ticket_proof(found->second->key() + std::string(key_suffix), ticket.id))) {
    frontend.gate.welcome(caller);
    return found->second;
  }
  return frontend.gate.deny(caller, "a ticket with a wrong proof");
}

}  // namespace

void Frontend::tell_health_watchers() {
  for (wire::Step* const watcher : std::exchange(health_watchers, {})) watcher->complete(true);
}

Result<std::shared_ptr<Endpoint>> Frontend::redeem(const Ticket& ticket, std::string_view caller) {
  auto endpoint = check_ticket(*this, ticket, "", caller);
  const Object* const object =
      endpoint.ok() ? (*endpoint)->session()->objects().find(ticket.id) : nullptr;
  if (object != nullptr && object->ticket_spent)
    return gate.deny(caller, "a ticket that has been used");
  return endpoint;
}

Result<std::shared_ptr<Endpoint>> Frontend::admit_client(const Ticket& ticket,
                                                         std::string_view caller) {
  auto endpoint = check_ticket(*this, ticket, kAdmissionKeySuffix, caller);
  if (!endpoint.ok()) return endpoint;
  IdSet& spent = (*endpoint)->admissions();
  if (spent.contains(ticket.id)) return gate.deny(caller, "a ticket that has been used");
  spent.insert(ticket.id);
  return endpoint;
}

Result<std::shared_ptr<Endpoint>> Frontend::find(const std::string& key,
                                                 std::uint64_t incarnation) {
  if (const auto found = endpoints.find(key); found != endpoints.end()) {
    found->second->session()->renew();
    return found->second;
  }
  return no_session(incarnation);
}

Status Frontend::no_session(std::uint64_t incarnation) {
  if (restarted_since(incarnation)) {
    return worker.error(ErrorCode::kWorkerRestarted, "has restarted, and its objects are gone");
  }
  return worker.error(ErrorCode::kSessionClosed,
                      "has no such session: it was closed, or its lease ran out");
}

Result<Caller> Rpc::authenticate() {
  Result<Caller> caller = frontend.gate.authenticate(context);
  authenticated = caller.ok();
  return caller;
}

Status Rpc::parse(grpc::ByteBuffer& bytes, google::protobuf::Message& request) {
  const google::protobuf::Descriptor& type = *request.GetDescriptor();
  if (!authenticated && !fits_once_parsed(bytes, type, Limits::kMaxParsedBytesWithoutToken)) {
    OPCHAIN_RETURN_IF_FAILED(authenticate().status());
  }
  if (!fits_once_parsed(bytes, type, Limits::kMaxParsedBytes)) {
    return frontend.worker.error(
        ErrorCode::kLimitExceeded,
        fmt::format("refused a message that is malformed, or over {} once parsed",
                    format_bytes(Limits::kMaxParsedBytes)));
  }
  if (grpc::SerializationTraits<google::protobuf::Message>::Deserialize(&bytes, &request).ok()) {
    return {};
  }
  return frontend.worker.error(ErrorCode::kInvalidArgument, "refused a malformed " + type.name());
}

grpc::Status Rpc::conclusion(const Status& status) {
  if (status.ok()) return grpc::Status::OK;
  // gRPC drops a call whose trailers pass 8 KiB, and the text travels twice.
  constexpr std::size_t kMaxMessageBytes = 1024;
  ErrorDetails details = status.details();
  if (details.message.size() > kMaxMessageBytes) details.message.resize(kMaxMessageBytes);
  v1::Error error;
  wire::encode(Status(std::move(details)), error);
  context.AddTrailingMetadata(wire::kErrorTrailer, error.SerializeAsString());
  return {grpc_code(status.code()), error.message()};
}

}  // namespace opchain::daemon
