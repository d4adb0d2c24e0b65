#include "tests/fault/testbed.h"

#include <fmt/core.h>
#include <sys/socket.h>

#include <catch2/catch.hpp>

#include "tests/support/built.h"

namespace opchain::testing::fault {
namespace {

// Each worker has two from here on.
constexpr int kFirstPort = 7470;
// A slow link keeps transfers under way for a fault to meet, at no cost in processor time. The test
// does without it where the kernel can't.
constexpr char kSlowDown[] =
    "tc qdisc add dev eth0 root tbf rate 400mbit burst 256kb limit 16mb || true";

std::string ip_of(std::size_t host) { return fmt::format("10.1.0.{}", host + 1); }
int port_of(const std::string& address) {
  return std::stoi(address.substr(address.rfind(':') + 1));
}

}  // namespace

bool Socket::is_dialled() const { return std::cmp_greater(port, kFirstPort + (2 * kWorkers)); }

ClientProcess::ClientProcess(std::vector<std::string> command,
                             std::vector<std::string> environment) {
  const std::string path = files_.write("events", "");
  events_.open(path);
  std::array<int, 2> ends{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
  commands_ = Descriptor(ends[0]);
  command.push_back(path);
  process_.emplace(std::move(command), std::move(environment), Descriptor(ends[1]).get());
}

void ClientProcess::send(Command command) {
  ++unanswered_;
  ::send(commands_.get(), &command, 1, MSG_NOSIGNAL);
}

std::vector<Event> ClientProcess::events() {
  std::vector<Event> events;
  events_.clear();
  for (std::string text; std::getline(events_, text);) {
    partial_line_ += text;
    if (!events_.eof()) events.push_back(from_line(std::exchange(partial_line_, {})));
  }
  unanswered_ -= std::ranges::count(events, Event::kDone, &Event::kind);
  return events;
}

Testbed::Testbed(Options options) : options_(std::move(options)) {
  for (std::size_t host = 0; host < kHosts; ++host) shell(host, kSlowDown);
  for (std::size_t n = 0; n < kWorkers; ++n) {
    WorkerSetup setup = network_.setup(fmt::format("w{}", n + 1), kHostOfWorker[n],
                                       kFirstPort + static_cast<int>(2 * n));
    setup.yaml = fmt::format(
        "{{memory_limit: {}, shutdown_grace: 100ms, channel: {},"
        " limits: {{peer_timeout: {}s, chain_bytes: 2MiB}}}}",
        kMemoryLimitBytes, n + 1 < kWorkers ? "shm" : "grpc", kLease.count());
    if (options_.tls) {
      setup.flags = {"--mutual-tls=true"};
      setup.tls = Authority::usual().issue({.names = {ip_of(kHostOfWorker[n])}});
    }
    workers_[n] = std::make_unique<WorkerProcess>(std::move(setup));
  }
  for (std::size_t n = 0; n < kClients; ++n) start_client(n);
}

std::vector<std::string> Testbed::identity() const {
  std::string addresses;
  for (const auto& worker : workers_)
    addresses += (addresses.empty() ? "" : ",") + worker->address();
  return {"OPCHAIN_WORKERS=" + addresses, "OPCHAIN_TOKEN_FILE=" + workers_[0]->token_file(),
          "OPCHAIN_CREDENTIALS=" + workers_[0]->credentials()};
}

void Testbed::start_client(std::size_t index) {
  std::vector<std::string> command = network_.setup("", kHostOfClient.at(index)).launcher;
  command.insert(command.end(), {built("tests/bin/fault_client"), fmt::format("c{}", index + 1),
                                 std::to_string((options_.seed * 1'000'003) + ++clients_started_),
                                 options_.plant});
  clients_[index] = std::make_unique<ClientProcess>(std::move(command), identity());
}

std::string Testbed::shell(std::size_t host, const std::string& script) const {
  std::vector<std::string> command = network_.setup("", host).launcher;
  command.insert(command.end(), {"sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; " + script});
  const Finished finished = run(command);
  if (finished.status != 0) FAIL(script << ": " << finished.err);
  return finished.out;
}

std::vector<Socket> Testbed::sockets(pid_t pid, std::size_t host) const {
  std::vector<Socket> sockets;
  std::istringstream table(shell(host, "exec ss -Htnp state established"));
  for (std::string line; std::getline(table, line);) {
    if (!line.contains(fmt::format("pid={},", pid))) continue;
    std::string queued;
    std::string own;
    std::string peer;
    std::istringstream(line) >> queued >> queued >> own >> peer;
    sockets.push_back({host, port_of(own), port_of(peer)});
  }
  return sockets;
}

void Testbed::cut(const std::vector<Socket>& sockets, bool silently) const {
  std::string filter;
  for (const Socket& socket : sockets) {
    filter += fmt::format("{}( sport = :{} and dport = :{} )", filter.empty() ? "" : " or ",
                          socket.port, socket.peer_port);
  }
  if (silently) mute(sockets, true);
  if (!sockets.empty()) shell(sockets[0].host, "exec ss -Kt '" + filter + "'");
  if (silently) mute(sockets, false);
}

void Testbed::mute(const std::vector<Socket>& sockets, bool muted) const {
  std::string rules;
  for (const Socket& socket : sockets) {
    rules += fmt::format("rule {} priority 1 ipproto tcp sport {} dport {} blackhole\n",
                         muted ? "add" : "del", socket.port, socket.peer_port);
  }
  if (!sockets.empty()) shell(sockets[0].host, "exec ip -batch - <<END\n" + rules + "END");
}

// The sender sees nothing amiss, as its frames leave for a station that doesn't exist.
void Testbed::block(std::size_t from, std::size_t to, bool blocked) const {
  shell(from, fmt::format("exec ip neighbour {} {} dev eth0 {}", blocked ? "replace" : "del",
                          ip_of(to), blocked ? "lladdr 02:00:00:00:00:01 nud permanent" : ""));
}

std::string Testbed::diagnosis() const {
  const Finished why = run({built("bin/opchainctl"), "--timeout=2s", "why"}, identity());
  std::string text = "opchainctl why:\n" + why.out + why.err;
  for (std::size_t host = 0; host < kHosts; ++host) {
    text += fmt::format("\nConnections of host {}:\n{}", host, shell(host, "exec ss -Htnp"));
  }
  return text;
}

}  // namespace opchain::testing::fault
