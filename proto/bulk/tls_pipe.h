// The channel between hosts for those who have credentials: TLS over a socket.
#pragma once

#include "proto/bulk/pipe.h"
#include "proto/bulk/reactor.h"
#include "proto/tls.h"

namespace opchain::wire {

// The handshake stands for the greeting. It goes on within the pipe's first calls, so their
// patience and sever() cover it. If either end refuses it, they fail with kPermissionDenied.
// The certificate of the end that was dialled must be for `peer`'s name, or else its host.
std::unique_ptr<Pipe> open_tls_pipe(Descriptor socket, const Tls& tls, const Address& peer);
std::unique_ptr<Pipe> accept_tls_pipe(Descriptor socket, const Tls& tls);

// A pipe of plain bytes, for another protocol than ours. With TLS, the handshake and the first byte
// must come within `patience`. The caller goes on on the reactor's thread.
Async<Result<std::unique_ptr<Pipe>>> accept_stream(Reactor& reactor, Descriptor socket,
                                                   std::shared_ptr<Tls> tls, Duration patience);

// Shakes hands as a gRPC client would, and waits for the server's first byte. It gives
// kPermissionDenied with the cause if TLS, or the lack of it, stands in the way, and else success.
// gRPC hangs up without an alert on a client certificate that it refuses, just as a worker that
// dies then would. That is kWorkerLost, with the likely cause.
Async<Status> try_grpc_handshake(Reactor& reactor, Descriptor socket, std::shared_ptr<Tls> tls,
                                 Address peer, Duration patience);

}  // namespace opchain::wire
