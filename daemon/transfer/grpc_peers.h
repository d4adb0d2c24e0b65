// Transfers between workers as chunked gRPC, which works wherever the workers' own port does.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <grpcpp/channel.h>

#include "daemon/runtime/peers.h"
#include "proto/bulk/reactor.h"
#include "proto/event_loop.h"
#include "proto/tls.h"

namespace opchain::daemon {

class Carrier;

class GrpcPeers {
 public:
  // A transfer fails once its source has been silent for `liveness`.
  GrpcPeers(wire::EventLoop& loop, wire::Reactor& reactor, Carrier& carrier,
            std::chrono::milliseconds liveness, std::shared_ptr<wire::Tls> tls)
      : loop_(loop),
        reactor_(reactor),
        carrier_(carrier),
        liveness_(liveness),
        tls_(std::move(tls)) {}

  // As Peers::download(). `asked_before` is for a ticket that went over a connection which broke.
  std::unique_ptr<Download> download(const Peer& peer, std::function<void()> changed,
                                     bool asked_before = false);

  // Whether every call has wound up, as is needed before destruction.
  bool idle() const { return calls_ == 0; }

 private:
  struct Transfer;
  class Handle;
  struct Kept {
    std::shared_ptr<grpc::Channel> channel;
    Time last_use;
  };

  Result<std::shared_ptr<grpc::Channel>> channel_to(const std::string& address);
  void sweep_later();
  wire::Detached run(std::shared_ptr<Transfer> transfer, Peer peer);
  wire::Async<Status> take_data(Transfer& transfer, std::string& data);
  wire::Async<Status> explain(const Transfer& transfer, const std::string& address, Status cause,
                              bool was_prompt);

  wire::EventLoop& loop_;
  wire::Reactor& reactor_;
  Carrier& carrier_;
  const std::chrono::milliseconds liveness_;
  const std::shared_ptr<wire::Tls> tls_;
  // What the channels were made with.
  std::shared_ptr<const TlsFiles> tls_files_;
  absl::flat_hash_map<std::string, Kept> channels_;
  Timer sweep_timer_;
  std::size_t calls_ = 0;
};

}  // namespace opchain::daemon
