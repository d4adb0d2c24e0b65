// gRPC reports a handshake that was refused as it does a worker that is down. These tell them apart
// with a connection of their own, after a call has ended as UNAVAILABLE.
#pragma once

#include "proto/bulk/reactor.h"
#include "proto/tls.h"

namespace opchain::wire {

// A worker that refuses does so at once, and this much is added to finding one silent.
inline constexpr std::chrono::seconds kRefusalPatience{2};

// kPermissionDenied, naming the worker and the cause, if TLS or the lack of it is what stands in
// the way. Otherwise success, at once if nothing listens there, and at worst after `patience`.
Async<Status> find_refusal(Reactor& reactor, Address address, std::shared_ptr<Tls> tls,
                           Duration patience = kRefusalPatience);
// The same for a thread that may block.
Status find_refusal(const Address& address, std::shared_ptr<Tls> tls,
                    Duration patience = kRefusalPatience);

}  // namespace opchain::wire
