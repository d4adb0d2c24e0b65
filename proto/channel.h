// Dialling a worker, the same way for clients, peers and the admin tool.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/support/channel_arguments.h>
#include <grpcpp/support/status.h>

#include <chrono>
#include <memory>
#include <string>

#include "core/status.h"
#include "core/system/address.h"
#include "proto/tls.h"

namespace opchain::wire {

inline constexpr char kAuthorizationKey[] = "authorization";
inline constexpr std::string_view kBearer = "Bearer ";
inline constexpr char kErrorTrailer[] = "opchain-error-bin";

// For a server; dial() calls it too. Debian builds Abseil with a debugging aid that searches a
// graph for cycles at each lock of a mutex, and gRPC takes many per message.
void skip_deadlock_detection();

// A channel with a connection of its own, which ignores proxy settings. If `liveness` is given,
// calls fail once the other end has been silent for about that long. It keeps the files that `tls`
// has now; refusal.h says why a handshake failed.
std::shared_ptr<grpc::Channel> dial(const Address& address, const std::shared_ptr<Tls>& tls,
                                    std::chrono::milliseconds liveness = {},
                                    grpc::ChannelArguments arguments = {});

// Does nothing for an empty token.
void authorize(grpc::ClientContext& context, const std::string& token);

// The worker's own error if it refused the call, and otherwise one that names `worker`: either
// kDeadlineExceeded or kWorkerLost.
Status call_status(const grpc::Status& status, const grpc::ClientContext& context,
                   const std::string& worker);

}  // namespace opchain::wire
