// The channel of last resort between two ranks: a bulk connection carried by a gRPC call. Each end
// relays between the call and one socket of a pair, and the other socket is what the rank gets.
#pragma once

#include <grpcpp/support/async_stream.h>

#include <set>

#include "opchain/v1/worker.pb.h"
#include "proto/bulk/reactor.h"
#include "proto/event_loop.h"
#include "proto/tls.h"

namespace opchain::daemon {

// It belongs to the loop's thread.
class Tunnels {
 public:
  struct Stream {
    grpc::internal::AsyncReaderInterface<v1::Segment>& reader;
    grpc::internal::AsyncWriterInterface<v1::Segment>& writer;
    std::function<void()> cancel;
  };

  Tunnels(wire::EventLoop& loop, wire::Reactor& reactor, std::chrono::milliseconds liveness,
          std::shared_ptr<wire::Tls> tls)
      : loop_(loop), reactor_(reactor), liveness_(liveness), tls_(std::move(tls)) {}

  // If the call fails, the socket is closed.
  Result<Descriptor> open(const std::string& address);
  // For a call that has come in. It ends when the stream or the socket given to `accept` has.
  wire::Async<Status> serve(Stream stream, std::function<void(Descriptor)> accept);

  void stop_connecting();
  // Whether every call that it has opened has wound up, as is needed before destruction.
  bool idle() const { return calls_ == 0; }

 private:
  wire::Detached call(Address address, Descriptor socket);
  wire::Async<Status> relay(const Stream& stream, Descriptor socket);
  wire::Detached relay_out(const Stream& stream, int socket, wire::Latch& ended);
  wire::Async<bool> await(int socket, short events);

  wire::EventLoop& loop_;
  wire::Reactor& reactor_;
  const std::chrono::milliseconds liveness_;
  const std::shared_ptr<wire::Tls> tls_;
  std::size_t calls_ = 0;
  std::set<grpc::ClientContext*> connecting_;
};

}  // namespace opchain::daemon
