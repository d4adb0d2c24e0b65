#include "daemon/host/listener.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <system_error>

#include "daemon/config/endpoints.h"

namespace opchain::daemon {
namespace {

// Functions here return just the fault. Listener::open() adds the address.
Status fault(std::string_view text) { return failure(ErrorCode::kIo, "{}", text); }
Status system_fault() { return fault(std::generic_category().message(errno)); }

Descriptor stream_socket(int family) {
  return Descriptor(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

template <class SocketAddress>
sockaddr* generic(SocketAddress& address) {
  return reinterpret_cast<sockaddr*>(&address);
}

// Between bind() and listen() a live socket looks stale, so workers that start on one path at once
// must not both get that far.
class StartupLock {
 public:
  explicit StartupLock(const std::string& socket_path) : path_(socket_path + ".lock") {}
  StartupLock(const StartupLock&) = delete;
  StartupLock& operator=(const StartupLock&) = delete;
  ~StartupLock() {
    if (remove_) ::unlink(path_.c_str());
  }

  Status acquire() {
    file_ = Descriptor(
        ::open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (!file_) return system_fault();
    const bool locked = ::flock(file_.get(), LOCK_EX | LOCK_NB) == 0;
    struct stat found = {};
    if ((!locked && errno != EWOULDBLOCK) || ::fstat(file_.get(), &found) != 0) {
      return system_fault();
    }
    // With no links left, its last holder removed it after it was opened here.
    if (!locked || found.st_nlink == 0) return fault("another worker is starting there");
    remove_ = S_ISREG(found.st_mode) && found.st_size == 0;
    return {};
  }

 private:
  const std::string path_;
  Descriptor file_;
  bool remove_ = false;
};

Status remove_if_stale(sockaddr_un& name) {
  struct stat found = {};
  if (::lstat(name.sun_path, &found) != 0) return errno == ENOENT ? Status() : system_fault();
  if (!S_ISSOCK(found.st_mode)) return fault("something that is not a socket has that name");
  const Descriptor probe = stream_socket(AF_UNIX);
  if (!probe) return system_fault();
  // EAGAIN is a full backlog.
  if (::connect(probe.get(), generic(name), sizeof name) == 0 || errno == EAGAIN) {
    return fault("another process is listening there");
  }
  if (errno != ECONNREFUSED || ::unlink(name.sun_path) != 0) return system_fault();
  return {};
}

in_port_t& port_of(SocketAddress& endpoint) {
  return endpoint.storage.ss_family == AF_INET6
             ? reinterpret_cast<sockaddr_in6&>(endpoint.storage).sin6_port
             : reinterpret_cast<sockaddr_in&>(endpoint.storage).sin_port;
}

bool enable(const Descriptor& socket, int level, int option) {
  const int on = 1;
  return ::setsockopt(socket.get(), level, option, &on, sizeof on) == 0;
}

// Fills in the port if it was 0. SO_REUSEADDR lets a worker restart at once, and unlike
// SO_REUSEPORT it never lets two of them share a port.
bool listen_on(const Descriptor& socket, SocketAddress& endpoint) {
  return enable(socket, SOL_SOCKET, SO_REUSEADDR) &&
         (endpoint.storage.ss_family != AF_INET6 || enable(socket, IPPROTO_IPV6, IPV6_V6ONLY)) &&
         ::bind(socket.get(), generic(endpoint.storage), endpoint.size) == 0 &&
         ::listen(socket.get(), SOMAXCONN) == 0 &&
         ::getsockname(socket.get(), generic(endpoint.storage), &endpoint.size) == 0;
}

}  // namespace

Result<Listener> Listener::open(const Address& address, const Config& config) {
  Listener listener(address);
  const Status status = address.is_unix() ? listener.open_unix() : listener.open_tcp(config);
  if (status.ok()) return listener;
  return failure(status.code(), "cannot listen on {}: {}", to_string(address), status.message());
}

Result<Listener> Listener::open_abstract(const std::string& name) {
  Listener listener(Address{.path = "@" + name});
  sockaddr_un abstract = {AF_UNIX, {}};
  const std::size_t size =
      offsetof(sockaddr_un, sun_path) + 1 + name.copy(abstract.sun_path + 1, 64);
  const Descriptor& socket = listener.sockets_.emplace_back(stream_socket(AF_UNIX));
  if (!socket || ::bind(socket.get(), generic(abstract), size) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    return fault("cannot listen on an abstract socket: " + system_fault().message());
  }
  return listener;
}

// The socket is still open here, so no other worker takes the file for stale and replaces it
// between the check and the removal.
Listener::~Listener() {
  struct stat found = {};
  if (address_.is_unix() && !sockets_.empty() && ::lstat(address_.path.c_str(), &found) == 0 &&
      found.st_dev == file_.st_dev && found.st_ino == file_.st_ino) {
    ::unlink(address_.path.c_str());
  }
}

Status Listener::open_unix() {
  sockaddr_un name = {AF_UNIX, {}};
  if (address_.path.size() >= sizeof name.sun_path) return fault("the path is too long");
  address_.path.copy(name.sun_path, sizeof name.sun_path);
  if (address_ == default_address()) OPCHAIN_RETURN_IF_FAILED(secure_default_address());

  StartupLock lock(address_.path);
  OPCHAIN_RETURN_IF_FAILED(lock.acquire());
  OPCHAIN_RETURN_IF_FAILED(remove_if_stale(name));
  // Linux gives the file the mode of the socket, which spares us the process-wide umask.
  const Descriptor& socket = sockets_.emplace_back(stream_socket(AF_UNIX));
  if (!socket || ::fchmod(socket.get(), S_IRUSR | S_IWUSR) != 0 ||
      ::bind(socket.get(), generic(name), sizeof name) != 0 ||
      ::lstat(name.sun_path, &file_) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
    return system_fault();
  }
  return {};
}

Status Listener::open_tcp(const Config& config) {
  Result<std::vector<SocketAddress>> endpoints = permitted_endpoints(address_, config);
  if (!endpoints.ok()) return endpoints.status();
  for (SocketAddress& endpoint : *endpoints) {
    port_of(endpoint) = htons(address_.port);
    Descriptor socket = stream_socket(endpoint.storage.ss_family);
    if (!socket || !listen_on(socket, endpoint)) {
      // A name may have addresses that the machine lacks, as localhost does without IPv6.
      if (errno == EADDRNOTAVAIL || errno == EAFNOSUPPORT) continue;
      return system_fault();
    }
    address_.port = ntohs(port_of(endpoint));
    sockets_.push_back(std::move(socket));
  }
  return sockets_.empty() ? fault("no interface of this machine has that address") : Status();
}

}  // namespace opchain::daemon
