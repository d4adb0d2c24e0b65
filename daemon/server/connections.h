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
  // On the loop, for one that was cut before its time.
  using OnCut = std::function<void(const std::string& address, std::string_view what)>;

  Connections(Loop& loop, Loop& watcher, Duration patience, OnCut on_cut)
      : loop_(loop), watcher_(watcher), patience_(patience), on_cut_(std::move(on_cut)) {}

  // gRPC may close the socket at any time.
  void add(int socket);
  // `pass` stands for the token that it has shown, and is empty for a ticket.
  void welcome(std::string_view address, const std::string& pass = {});
  // Makes strangers again of those whose pass doesn't stand any more.
  void review(const std::function<bool(const std::string& pass)>& stands);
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
    std::string pass = {};
  };
  struct Stranger {
    Socket socket;
    std::string address;
    Time deadline;
    std::uint64_t earlier_bytes;
    std::uint64_t calls = 0;
  };

  void watch();
  // These two need the mutex.
  void cut(std::list<Stranger>::iterator stranger, std::string_view what);
  void sweep(bool held_up);

  Loop& loop_;
  Loop& watcher_;
  const Duration patience_;
  const OnCut on_cut_;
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
