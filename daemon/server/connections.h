// The sockets that have been handed to gRPC, which has no way to end one of its connections.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <sys/types.h>

#include <list>
#include <string>

#include "core/limits.h"
#include "core/loop.h"

namespace opchain::daemon {

// "10.0.0.5:41234" or "[::1]:41234", and nothing for a Unix socket.
std::string remote_address(int socket);
// The same, from what gRPC calls a peer.
std::string remote_address(std::string_view grpc_peer);

// A TCP connection is a stranger until it has shown a token or a ticket. It is cut when it has been
// one for too long, when it is the oldest of too many, and when it has cost the most of too much.
// This belongs to the loop's thread.
class Connections {
 public:
  Connections(Loop& loop, const Limits& limits) : loop_(loop), limits_(limits) {}

  // gRPC may close the socket at any time.
  void add(int socket);
  void welcome(std::string_view address);
  bool has_strangers() const { return !strangers_.empty(); }
  void charge_for_call(std::string_view address);
  // gRPC would wait for ever on a client that has stopped reading.
  void sever_all() const;

 private:
  struct Socket {
    bool is_open() const;
    void sever() const;
    std::uint64_t received_bytes() const;

    int descriptor;
    ino_t inode;
  };
  struct Stranger {
    Socket socket;
    std::string address;
    Time deadline;
    std::uint64_t calls = 0;
  };

  void watch_strangers();
  void sweep();

  Loop& loop_;
  const Limits& limits_;
  // What was last accepted under each descriptor.
  absl::flat_hash_map<int, Socket> sockets_;
  // Oldest first.
  std::list<Stranger> strangers_;
  Timer timer_;
};

}  // namespace opchain::daemon
