#include "daemon/server/connections.h"

#include <absl/strings/str_replace.h>
#include <linux/tcp.h>
#include <netdb.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "core/system/address.h"

namespace opchain::daemon {
namespace {

constexpr std::chrono::milliseconds kSweep{20};
// What a call may take in gRPC and here, however few bytes it was on the wire.
constexpr std::uint64_t kCallBytes = 32 * kKiB;

ino_t inode_of(int descriptor) {
  struct stat status = {};
  return ::fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

// gRPC gives a link-local address's interface by number, and libc by name.
std::string without_zone(std::string address) {
  if (const std::size_t zone = address.find('%'); zone != std::string::npos) {
    address.erase(zone, address.find(']') - zone);
  }
  return address;
}

}  // namespace

std::string remote_address(int socket) {
  sockaddr_storage address = {};
  socklen_t size = sizeof address;
  std::array<char, NI_MAXHOST> host = {};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  if (::getpeername(socket, generic, &size) != 0 || address.ss_family == AF_UNIX ||
      ::getnameinfo(generic, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
    return "";
  }
  // The port is in the same place in both families.
  const std::uint16_t port = ntohs(reinterpret_cast<const sockaddr_in&>(address).sin_port);
  return without_zone(to_string(Address{.host = host.data(), .port = port}));
}

std::string remote_address(std::string_view grpc_peer) {
  if (!grpc_peer.starts_with("ipv")) return "";
  const std::string escaped(grpc_peer.substr(grpc_peer.find(':') + 1));
  return without_zone(absl::StrReplaceAll(escaped, {{"%5B", "["}, {"%5D", "]"}}));
}

bool Connections::Socket::is_open() const { return inode_of(descriptor) == inode; }

void Connections::Socket::sever() const {
  if (is_open()) ::shutdown(descriptor, SHUT_RDWR);
}

std::uint64_t Connections::Socket::received_bytes() const {
  tcp_info info = {};
  socklen_t size = sizeof info;
  ::getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info.tcpi_bytes_received;
}

void Connections::add(int socket) {
  const Socket added = sockets_[socket] = {socket, inode_of(socket)};
  std::string address = remote_address(socket);
  if (address.empty()) return;
  // Turning the newest away instead would let a few idle connections lock everyone out.
  if (strangers_.size() == Limits::kMaxStrangers) {
    strangers_.front().socket.sever();
    strangers_.pop_front();
  }
  strangers_.push_back({added, std::move(address), loop_.now() + limits_.stranger_timeout});
  watch_strangers();
}

void Connections::welcome(std::string_view address) {
  std::erase_if(strangers_, [&](const Stranger& one) { return one.address == address; });
}

void Connections::charge_for_call(std::string_view address) {
  if (const auto stranger = std::ranges::find(strangers_, address, &Stranger::address);
      stranger != strangers_.end()) {
    // Calls can come faster than the timer.
    if (++stranger->calls * kCallBytes > Limits::kMaxStrangerBytes) sweep();
  }
}

void Connections::sever_all() const {
  for (const auto& [descriptor, socket] : sockets_) socket.sever();
}

void Connections::watch_strangers() {
  if (strangers_.empty() || timer_.pending()) return;
  timer_.set(loop_, loop_.now() + kSweep, [this] {
    sweep();
    watch_strangers();
  });
}

void Connections::sweep() {
  const Time now = loop_.now();
  std::vector<std::pair<std::uint64_t, std::list<Stranger>::iterator>> senders;
  std::uint64_t total = 0;
  for (auto stranger = strangers_.begin(); stranger != strangers_.end();) {
    if (stranger->deadline <= now || !stranger->socket.is_open()) {
      stranger->socket.sever();
      stranger = strangers_.erase(stranger);
    } else {
      const std::uint64_t cost = stranger->socket.received_bytes() + (stranger->calls * kCallBytes);
      total += senders.emplace_back(cost, stranger).first;
      ++stranger;
    }
  }
  std::ranges::sort(senders, {}, [](const auto& sender) { return sender.first; });
  for (; total > Limits::kMaxStrangerBytes; senders.pop_back()) {
    const auto [bytes, stranger] = senders.back();
    stranger->socket.sever();
    strangers_.erase(stranger);
    total -= bytes;
  }
}

}  // namespace opchain::daemon
