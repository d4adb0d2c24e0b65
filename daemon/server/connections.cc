#include "daemon/server/connections.h"

#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "core/limits.h"
#include "core/system/descriptor.h"
#include "core/system/socket_address.h"

namespace opchain::daemon {
namespace {

constexpr std::chrono::milliseconds kSweep{10};
// What a call may take in gRPC and here, however few bytes it was on the wire.
constexpr std::uint64_t kCallBytes = 32 * kKiB;
// While the loop is held up and can't count calls, any so many bytes after a handshake's may have
// been one.
constexpr std::uint64_t kBytesPerUnseenCall = 128;
constexpr std::uint64_t kHandshakeBytes = 16 * kKiB;
constexpr int kSweepsUntilHeldUp = 3;

ino_t inode_of(int descriptor) {
  struct stat status = {};
  return ::fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

// What has been taken out of a TCP socket.
std::uint64_t bytes_read(int socket) {
  tcp_info info = {};
  socklen_t size = sizeof info;
  int unread = 0;
  ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  ::ioctl(socket, FIONREAD, &unread);
  return info.tcpi_bytes_received - std::min<std::uint64_t>(unread, info.tcpi_bytes_received);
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
  const std::optional<Address> peer = remote_end(socket);
  return peer ? without_zone(to_string(*peer)) : "";
}

std::string remote_address(std::string_view grpc_peer) {
  if (!grpc_peer.starts_with("ipv")) return "";
  const std::string escaped(grpc_peer.substr(grpc_peer.find(':') + 1));
  return without_zone(absl::StrReplaceAll(escaped, {{"%5B", "["}, {"%5D", "]"}}));
}

bool Connections::Socket::is_open() const { return inode_of(descriptor) == inode; }

void Connections::Socket::reset() const {
  // gRPC may close it meanwhile, and another connection get its number. A copy can't change.
  const Descriptor copy(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  const Socket same{copy ? copy.get() : descriptor, inode};
  if (!same.is_open()) return;
  // After a mere shutdown(), gRPC would still read the megabytes that the socket has queued.
  const sockaddr nowhere = {AF_UNSPEC, {}};
  [[maybe_unused]] const int dropped = ::connect(same.descriptor, &nowhere, sizeof nowhere);
  ::shutdown(same.descriptor, SHUT_RDWR);
}

void Connections::add(int socket) {
  const Socket added = sockets_[socket] = {socket, inode_of(socket)};
  std::string address = remote_address(socket);
  if (address.empty()) return;
  const std::lock_guard lock(mutex_);
  // Turning the newest away instead would let a few idle connections lock everyone out.
  if (strangers_.size() == Limits::kMaxStrangers) {
    cut(strangers_.begin(), "the oldest of too many connections without a token");
  }
  strangers_.push_back({added, std::move(address), loop_.now() + patience_, bytes_read(socket)});
  if (!watching_.exchange(true)) watcher_.post([this] { watch(); });
}

void Connections::welcome(std::string_view address, const std::string& pass) {
  if (!has_strangers()) return;
  const std::lock_guard lock(mutex_);
  std::erase_if(strangers_, [&](const Stranger& one) {
    if (one.address != address) return false;
    if (one.socket.is_open()) sockets_.at(one.socket.descriptor).pass = pass;
    return true;
  });
}

void Connections::review(const std::function<bool(const std::string&)>& stands) {
  std::vector<int> fallen;
  for (const auto& [descriptor, socket] : sockets_) {
    if (!socket.pass.empty() && !stands(socket.pass) && socket.is_open())
      fallen.push_back(descriptor);
  }
  for (const int descriptor : fallen) add(descriptor);
}

void Connections::charge_for_call(std::string_view address) {
  const std::lock_guard lock(mutex_);
  const auto stranger = std::ranges::find(strangers_, address, &Stranger::address);
  // Calls can come faster than sweeps.
  if (stranger != strangers_.end() && ++stranger->calls * kCallBytes > Limits::kMaxStrangerBytes) {
    sweep(false);
  }
}

void Connections::sever_all() const {
  for (const auto& [descriptor, socket] : sockets_) {
    if (socket.is_open()) ::shutdown(descriptor, SHUT_RDWR);
  }
}

void Connections::watch() {
  const int silence = silent_sweeps_++;
  if (silence == 0) loop_.post([this] { silent_sweeps_ = 0; });
  const std::lock_guard lock(mutex_);
  sweep(silence >= kSweepsUntilHeldUp);
  watching_ = !strangers_.empty();
  if (watching_) watcher_.call_at(watcher_.now() + kSweep, [this] { watch(); });
}

void Connections::cut(std::list<Stranger>::iterator stranger, std::string_view what) {
  if (stranger->socket.is_open()) {
    loop_.post([this, address = stranger->address, what] { on_cut_(address, what); });
  }
  stranger->socket.reset();
  strangers_.erase(stranger);
}

void Connections::sweep(bool held_up) {
  const Time now = loop_.now();
  std::vector<std::pair<std::uint64_t, std::list<Stranger>::iterator>> costs;
  std::uint64_t total = 0;
  for (auto stranger = strangers_.begin(); stranger != strangers_.end();) {
    if (stranger->deadline <= now || !stranger->socket.is_open()) {
      stranger->socket.reset();
      stranger = strangers_.erase(stranger);
    } else {
      const std::uint64_t bytes =
          std::max(bytes_read(stranger->socket.descriptor), stranger->earlier_bytes) -
          stranger->earlier_bytes;
      std::uint64_t calls = stranger->calls;
      if (held_up && bytes > kHandshakeBytes)
        calls += (bytes - kHandshakeBytes) / kBytesPerUnseenCall;
      total += costs.emplace_back(bytes + (calls * kCallBytes), stranger++).first;
    }
  }
  std::ranges::sort(costs, {}, [](const auto& entry) { return entry.first; });
  for (; total > Limits::kMaxStrangerBytes; costs.pop_back()) {
    const auto [cost, stranger] = costs.back();
    cut(stranger, "a connection that sent too much without a token");
    total -= cost;
  }
}

}  // namespace opchain::daemon
