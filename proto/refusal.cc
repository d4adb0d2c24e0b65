#include "proto/refusal.h"

#include "proto/blocking.h"
#include "proto/bulk/tls_pipe.h"

namespace opchain::wire {

Async<Status> find_refusal(Reactor& reactor, Address address, std::shared_ptr<Tls> tls,
                           Duration patience) {
  if (address.is_unix()) co_return Status();
  const Time deadline = reactor.now() + patience;
  Status status;
  // A worker that has died doesn't hang up at the same point again.
  for (int attempt = 0; attempt < 2; ++attempt) {
    Result<Descriptor> socket = co_await reactor.connect(address, deadline - reactor.now());
    if (!socket.ok()) co_return Status();
    status = co_await try_grpc_handshake(reactor, std::move(*socket), tls, address,
                                         deadline - reactor.now());
    if (status.ok() || status.code() == ErrorCode::kPermissionDenied) break;
  }
  if (status.ok()) co_return status;
  const std::string worker = to_string(address);
  co_return Status(ErrorDetails{
      ErrorCode::kPermissionDenied,
      fmt::format("the TLS handshake with worker {} failed: {}", worker, status.message()), "",
      worker});
}

Status find_refusal(const Address& address, std::shared_ptr<Tls> tls, Duration patience) {
  const std::unique_ptr<Reactor> reactor = Reactor::make();
  return block_on(find_refusal(*reactor, address, std::move(tls), patience));
}

}  // namespace opchain::wire
