// All that moves tensors beside the gRPC services. It is made and destroyed on the loop.
#pragma once

#include "daemon/collective/fabric.h"
#include "daemon/config/config.h"
#include "daemon/server/lobby.h"
#include "daemon/transfer/bulk_peers.h"
#include "daemon/transfer/grpc_peers.h"
#include "daemon/transfer/tunnel.h"

namespace opchain::daemon {

struct DataPlane {
  DataPlane(wire::EventLoop& loop, wire::Reactor& reactor, const Config& config,
            std::span<const std::unique_ptr<Device>> devices, const std::shared_ptr<wire::Tls>& tls)
      : reactor(reactor),
        tls(tls),
        carrier(reactor, devices),
        grpc_peers(loop, reactor, carrier, config.limits.peer_timeout, tls),
        peers(
            {loop, reactor, carrier, grpc_peers, config.channel, config.limits.peer_timeout, tls}),
        tunnels(loop, reactor, config.limits.peer_timeout, tls),
        fabric({loop,
                reactor,
                config.channel,
                config.limits.peer_timeout,
                {config.trusted_network, config.listen, config.advertise},
                std::bind_front(&Tunnels::open, &tunnels),
                tls}),
        bulk_lobby(loop, Limits::kMaxStrangers, config.limits.stranger_timeout),
        metrics_lobby(loop, Limits::kMaxScrapes, config.limits.stranger_timeout) {}

  // Ends every wait for another process. It may be called again.
  void hang_up() {
    reactor.post([this] { peers.close(); });
    reactor.lose_patience();
    tunnels.stop_connecting();
    fabric.hang_up();
  }
  bool idle() const {
    return grpc_peers.idle() && peers.idle() && tunnels.idle() && fabric.idle() && connections == 0;
  }

  wire::Reactor& reactor;
  const std::shared_ptr<wire::Tls> tls;
  Carrier carrier;
  GrpcPeers grpc_peers;
  BulkPeers peers;
  Tunnels tunnels;
  Fabric fabric;

  // Those to the bulk and metrics ports that are being served.
  std::size_t connections = 0;
  Lobby bulk_lobby;
  Lobby metrics_lobby;
};

}  // namespace opchain::daemon
