// Dialling a worker, the same way for clients, peers and the admin tool.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/support/status.h>

#include <chrono>
#include <memory>
#include <string>

#include <grpcpp/support/channel_arguments.h>
#include "core/status.h"
#include "core/system/address.h"

namespace opchain::wire {

inline constexpr char kAuthorizationKey[] = "authorization";
inline constexpr std::string_view kBearer = "Bearer ";
inline constexpr char kErrorTrailer[] = "opchain-error-bin";

// For a server; dial() calls it too. Debian builds Abseil with a debugging aid that searches a
// graph for cycles at each lock of a mutex, and gRPC takes many per message.
void skip_deadlock_detection();

// A channel with a connection of its own, which ignores proxy settings. If `liveness` is given,
// calls fail once the other end has been silent for about that long.
std::shared_ptr<grpc::Channel> dial(const Address& address, std::chrono::milliseconds liveness = {},
                                    grpc::ChannelArguments arguments = {});

// Does nothing for an empty token.
void authorize(grpc::ClientContext& context, const std::string& token);

// The worker's own error if it refused the call, and otherwise one that names `worker`: either
// kDeadlineExceeded or kWorkerLost.
Status call_status(const grpc::Status& status, const grpc::ClientContext& context,
                   const std::string& worker);

}  // namespace opchain::wire
