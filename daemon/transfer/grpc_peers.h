// Transfers between workers as chunked gRPC, which works wherever the workers' own port does.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <grpcpp/channel.h>

#include "daemon/runtime/peers.h"
#include "proto/event_loop.h"

namespace opchain::daemon {

class Carrier;

class GrpcPeers {
 public:
  // A transfer fails once its source has been silent for `liveness`.
  GrpcPeers(wire::EventLoop& loop, Carrier& carrier, std::chrono::milliseconds liveness)
      : loop_(loop), carrier_(carrier), liveness_(liveness) {}

  // As Peers::download().
  std::unique_ptr<Download> download(const Peer& peer, std::function<void()> changed);

  // Whether every call has wound up, as is needed before destruction.
  bool idle() const { return calls_ == 0; }

 private:
  struct Transfer;
  class Handle;

  Result<std::shared_ptr<grpc::Channel>> channel_to(const std::string& address);
  wire::Detached run(std::shared_ptr<Transfer> transfer, Peer peer);
  wire::Async<Status> take_data(Transfer& transfer, std::string& data);

  wire::EventLoop& loop_;
  Carrier& carrier_;
  const std::chrono::milliseconds liveness_;
  absl::flat_hash_map<std::string, std::shared_ptr<grpc::Channel>> channels_;
  std::size_t calls_ = 0;
};

}  // namespace opchain::daemon
