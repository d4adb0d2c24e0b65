// A loopback TCP relay in front of a worker, which can fail the way networks do.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <random>
#include <string>
#include <thread>

#include "core/system/descriptor.h"

namespace opchain::testing {

class Proxy {
 public:
  enum Direction : std::uint8_t { kToWorker, kToClient };

  // Whoever dials a worker at another port than its own leaves its bulk endpoint alone. The same
  // port is that of 127.0.0.2.
  enum Port : std::uint8_t { kOtherPort, kSamePort };

  explicit Proxy(const std::string& worker_address, Port port = kOtherPort);
  ~Proxy();

  const std::string& address() const { return address_; }

  // Relays so many more bytes that way, and then stops reading.
  void stall_after(Direction direction, std::int64_t bytes) { allowance_[direction] = bytes; }
  bool stalled(Direction direction) const { return allowance_[direction] <= 0; }
  // Cuts each connection, open or new, after a random number of bytes between these two.
  void cut_at_random(std::uint64_t seed, std::int64_t most_bytes, std::int64_t least_bytes = 1);
  // Open connections go silent without closing. New ones work.
  void silence_open_connections();
  // Keeps what passes from now on, in place of what it has kept. Both ways are mixed.
  void record();
  std::string recorded();
  std::size_t cuts() const { return cuts_; }

 private:
  struct Connection {
    Descriptor client;
    Descriptor worker;
    std::atomic<std::int64_t> life_bytes = INT64_MAX;
    std::atomic<bool> silent = false;
    std::atomic<int> running = 2;
    std::jthread up;
    std::jthread down;
  };

  void accept_connections();
  void relay(Connection& connection, Direction direction);
  std::int64_t draw_life();

  std::uint16_t worker_port_;
  Descriptor listener_;
  std::string address_;
  std::atomic<std::int64_t> allowance_[2] = {INT64_MAX, INT64_MAX};
  std::atomic<std::size_t> cuts_ = 0;
  std::atomic<bool> stopping_ = false;

  std::atomic<bool> recording_ = false;
  std::mutex record_mutex_;
  std::string record_;

  std::mutex mutex_;
  std::mt19937_64 random_;
  std::int64_t least_bytes_ = 0;
  std::int64_t most_bytes_ = 0;
  std::list<Connection> connections_;
  std::jthread acceptor_;
};

}  // namespace opchain::testing
