#include "proto/channel.h"

#include <absl/strings/str_replace.h>
#include <absl/synchronization/mutex.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "core/limits.h"
#include "proto/convert.h"

namespace opchain::wire {
namespace {

// gRPC reads a target as a URI, and would take a host called "unix" or "dns" for a scheme.
std::string target(const Address& address) {
  const std::string text = absl::StrReplaceAll(to_string(without_name(address)),
                                               {{"%", "%25"}, {"?", "%3F"}, {"#", "%23"}});
  return address.is_unix() ? text : "dns:///" + text;
}

}  // namespace

void skip_deadlock_detection() {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
}

std::shared_ptr<grpc::Channel> dial(const Address& address, const std::shared_ptr<Tls>& tls,
                                    std::chrono::milliseconds liveness,
                                    grpc::ChannelArguments arguments) {
  skip_deadlock_detection();
  arguments.SetMaxReceiveMessageSize(Limits::kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  // Sessions resume by themselves, so gRPC needn't keep copies of what was sent.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  if (liveness.count() > 0) {
    const auto half = static_cast<int>(liveness.count() / 2);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, half);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, half);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    // Despite its name, this is the time allowed for connecting.
    arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 2 * half);
  }
  if (tls == nullptr || address.is_unix()) {
    return grpc::CreateCustomChannel(target(address), grpc::InsecureChannelCredentials(),
                                     arguments);
  }
  if (!address.name.empty()) arguments.SetSslTargetNameOverride(address.name);
  const std::shared_ptr<const TlsFiles> files = tls->files();
  check_invariant(!files->authority.empty(), "gRPC isn't left to trust the system's authorities");
  return grpc::CreateCustomChannel(
      target(address), grpc::SslCredentials({files->authority, files->key, files->certificate}),
      arguments);
}

void authorize(grpc::ClientContext& context, const std::string& token) {
  if (!token.empty()) context.AddMetadata(kAuthorizationKey, std::string(kBearer) + token);
}

Status call_status(const grpc::Status& status, const grpc::ClientContext& context,
                   const std::string& worker) {
  if (status.ok()) return {};
  const auto& trailers = context.GetServerTrailingMetadata();
  if (const auto trailer = trailers.find(kErrorTrailer); trailer != trailers.end()) {
    v1::Error error;
    if (error.ParseFromArray(trailer->second.data(), static_cast<int>(trailer->second.size()))) {
      return decode(error);
    }
  }
  const auto about_worker = [&](ErrorCode code, std::string_view what) {
    return Status(ErrorDetails{code, fmt::format("worker {} {}", worker, what), "", worker});
  };
  if (status.error_code() == grpc::DEADLINE_EXCEEDED) {
    return about_worker(ErrorCode::kDeadlineExceeded, "did not answer in time");
  }
  if (status.error_code() == grpc::RESOURCE_EXHAUSTED) {
    return about_worker(ErrorCode::kLimitExceeded, "refused a message: " + status.error_message());
  }
  return about_worker(ErrorCode::kWorkerLost, "is unreachable: " + status.error_message());
}

}  // namespace opchain::wire
