// The sockets that have been handed to gRPC, which has no way to end one of its connections.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <sys/types.h>

#include <atomic>
#include <list>
#include <mutex>
#include <string>

#include "core/loop.h"

namespace opchain::daemon {

// "10.0.0.5:41234" or "[::1]:41234", and nothing for a Unix socket.
std::string remote_address(int socket);
// The same, from what gRPC calls a peer.
std::string remote_address(std::string_view grpc_peer);

// A TCP connection is a stranger until it has shown a token or a ticket. It is cut when it has been
// one for too long, when it is the oldest of too many, and when it has cost the most of too much.
//
// The loop's thread makes the calls. The watching is done on another, because gRPC doesn't return
// to the loop for as long as a socket has more to read. That thread must end first.
class Connections {
 public:
  Connections(Loop& loop, Loop& watcher, Duration patience)
      : loop_(loop), watcher_(watcher), patience_(patience) {}

  // gRPC may close the socket at any time.
  void add(int socket);
  void welcome(std::string_view address);
  bool has_strangers() const { return watching_; }
  void charge_for_call(std::string_view address);
  // gRPC would wait for ever on a client that has stopped reading.
  void sever_all() const;

 private:
  struct Socket {
    bool is_open() const;
    void reset() const;

    int descriptor;
    ino_t inode;
  };
  struct Stranger {
    Socket socket;
    std::string address;
    Time deadline;
    std::uint64_t calls = 0;
  };

  void watch();
  // With the mutex held.
  void sweep(bool held_up);

  Loop& loop_;
  Loop& watcher_;
  const Duration patience_;
  // What was last accepted under each descriptor.
  absl::flat_hash_map<int, Socket> sockets_;

  std::mutex mutex_;
  // Oldest first.
  std::list<Stranger> strangers_;
  std::atomic<bool> watching_ = false;
  // How many sweeps ago the loop was asked for a sign of life that it hasn't given.
  std::atomic<int> silent_sweeps_ = 0;
};

}  // namespace opchain::daemon
