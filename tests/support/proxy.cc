#include "tests/support/proxy.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <vector>

#include "core/system/address.h"

namespace opchain::testing {
namespace {

sockaddr_in loopback(std::uint16_t port) {
  return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
}

Descriptor tcp_socket() {
  Descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return socket;
}

}  // namespace

Proxy::Proxy(const std::string& worker_address, Port port)
    : worker_port_(parse_address(worker_address).value_or_throw().port), listener_(tcp_socket()) {
  sockaddr_in local = loopback(port == kSamePort ? worker_port_ : 0);
  if (port == kSamePort) local.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1);
  socklen_t size = sizeof local;
  auto* const generic = reinterpret_cast<sockaddr*>(&local);
  check_invariant(::bind(listener_.get(), generic, size) == 0 &&
                      ::listen(listener_.get(), 64) == 0 &&
                      ::getsockname(listener_.get(), generic, &size) == 0,
                  "the proxy can listen");
  address_ =
      (port == kSamePort ? "127.0.0.2:" : "127.0.0.1:") + std::to_string(ntohs(local.sin_port));
  acceptor_ = std::jthread([this] { accept_connections(); });
}

Proxy::~Proxy() {
  stopping_ = true;
  ::shutdown(listener_.get(), SHUT_RDWR);
  acceptor_.join();
  for (const Connection& connection : connections_) {
    ::shutdown(connection.client.get(), SHUT_RDWR);
    ::shutdown(connection.worker.get(), SHUT_RDWR);
  }
}

std::int64_t Proxy::draw_life() {
  if (most_bytes_ == 0) return INT64_MAX;
  return least_bytes_ + static_cast<std::int64_t>(random_() % (most_bytes_ - least_bytes_ + 1));
}

void Proxy::cut_at_random(std::uint64_t seed, std::int64_t most_bytes, std::int64_t least_bytes) {
  const std::lock_guard lock(mutex_);
  random_.seed(seed);
  least_bytes_ = least_bytes;
  most_bytes_ = most_bytes;
  for (Connection& connection : connections_) connection.life_bytes = draw_life();
}

void Proxy::silence_open_connections() {
  const std::lock_guard lock(mutex_);
  for (Connection& connection : connections_) connection.silent = true;
}

void Proxy::record() {
  const std::lock_guard lock(record_mutex_);
  recording_ = true;
  record_.clear();
}

std::string Proxy::recorded() {
  const std::lock_guard lock(record_mutex_);
  return record_;
}

void Proxy::accept_connections() {
  while (Descriptor client{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    Descriptor worker = tcp_socket();
    const sockaddr_in remote = loopback(worker_port_);
    if (::connect(worker.get(), reinterpret_cast<const sockaddr*>(&remote), sizeof remote) != 0)
      continue;
    const std::lock_guard lock(mutex_);
    connections_.remove_if([](const Connection& old) { return old.running == 0; });
    Connection& connection = connections_.emplace_back();
    connection.client = std::move(client);
    connection.worker = std::move(worker);
    connection.life_bytes = draw_life();
    connection.up = std::jthread([this, &connection] { relay(connection, kToWorker); });
    connection.down = std::jthread([this, &connection] { relay(connection, kToClient); });
  }
}

void Proxy::relay(Connection& connection, Direction direction) {
  const int from = (direction == kToWorker ? connection.client : connection.worker).get();
  const int to = (direction == kToWorker ? connection.worker : connection.client).get();
  std::vector<char> buffer(64 * 1024);
  while (true) {
    const ssize_t count = ::recv(from, buffer.data(), buffer.size(), 0);
    while (!stopping_ && (connection.silent || stalled(direction))) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    if (count <= 0 || stopping_) break;
    allowance_[direction] -= count;
    if (recording_) {
      const std::lock_guard lock(record_mutex_);
      record_.append(buffer.data(), count);
    }
    const auto passed = std::clamp<std::int64_t>(connection.life_bytes.fetch_sub(count), 0, count);
    if (::send(to, buffer.data(), passed, MSG_NOSIGNAL) != passed) break;
    if (passed < count) {
      ++cuts_;
      break;
    }
  }
  ::shutdown(from, SHUT_RDWR);
  ::shutdown(to, SHUT_RDWR);
  --connection.running;
}

}  // namespace opchain::testing
