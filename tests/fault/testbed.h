// The hosts and processes of the fault test, and what can be done to them.
//
//   host 0: w1, w2, c1    They share memory.
//   host 1: w3, c2        So do these. Between hosts, large tensors go over bulk TCP.
//   host 2: w4            It offers only gRPC.
//   host 3: c3
#pragma once

#include "core/limits.h"
#include "tests/collective/network.h"
#include "tests/fault/protocol.h"

namespace opchain::testing::fault {

inline constexpr std::size_t kHosts = 4;
inline constexpr std::size_t kClients = 3;
inline constexpr std::array<std::size_t, kWorkers> kHostOfWorker = {0, 0, 1, 2};
inline constexpr std::array<std::size_t, kClients> kHostOfClient = {0, 1, 3};
inline constexpr std::size_t kMemoryLimitBytes = 256 * kMiB;

struct Options {
  std::uint64_t seed = 0;
  bool tls = true;
  // For the clients' programs.
  std::string plant = {};
};

// One end of a TCP connection.
struct Socket {
  std::size_t host;
  int port;
  int peer_port;

  // As against accepted.
  bool is_dialled() const;
};

class ClientProcess {
 public:
  ClientProcess(std::vector<std::string> command, std::vector<std::string> environment);

  Process& process() { return *process_; }
  void send(Command command);
  // Whether a command is unanswered, by the events that have been taken.
  bool is_busy() const { return unanswered_ > 0; }
  // Those since the last call.
  std::vector<Event> events();

 private:
  Scratch files_;
  std::ifstream events_;
  std::string partial_line_;
  Descriptor commands_;
  std::ptrdiff_t unanswered_ = 0;
  std::optional<Process> process_;
};

class Testbed {
 public:
  explicit Testbed(Options options);

  WorkerProcess& worker(std::size_t index) { return *workers_.at(index); }
  // Null while it is dead.
  ClientProcess* client(std::size_t index) { return clients_.at(index).get(); }
  void start_client(std::size_t index);
  void forget_client(std::size_t index) { clients_.at(index) = nullptr; }

  std::vector<Socket> sockets(pid_t pid, std::size_t host) const;
  // These ends get a reset. If `silently`, the other ends learn of it only when they send, as when
  // a firewall has forgotten a connection.
  void cut(const std::vector<Socket>& sockets, bool silently) const;
  // Whether what these send is dropped. It doesn't apply within a host.
  void mute(const std::vector<Socket>& sockets, bool muted) const;
  // Whether all that one host sends to another is lost on the way.
  void block(std::size_t from, std::size_t to, bool blocked) const;

  // What `opchainctl why` says, and the connections that are open.
  std::string diagnosis() const;

 private:
  std::string shell(std::size_t host, const std::string& script) const;
  std::vector<std::string> identity() const;

  const Options options_;
  const Network network_{kHosts, {"10.1.0."}};
  std::array<std::unique_ptr<WorkerProcess>, kWorkers> workers_;
  std::array<std::unique_ptr<ClientProcess>, kClients> clients_;
  std::uint64_t clients_started_ = 0;
};

}  // namespace opchain::testing::fault
