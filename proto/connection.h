// A channel that can be cut.
#pragma once

#include <grpcpp/channel.h>

#include <memory>

#include "core/system/address.h"
#include "proto/tls.h"

namespace opchain::wire {

// gRPC ends neither a cancelled call nor a connection while a write is stuck in its socket, as it
// is when the other end has stopped reading. Only shutting the socket down frees them.
class Connection {
 public:
  // As dial(), but once it has failed to connect it stays failed.
  Connection(const Address& address, const std::shared_ptr<Tls>& tls);
  Connection(Connection&&) = default;
  ~Connection();

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  // Fails every call that is under way. From any thread.
  void sever() const;

 private:
  struct Sockets;

  std::shared_ptr<Sockets> sockets_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace opchain::wire
