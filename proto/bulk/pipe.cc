// How a pipe is opened, and the kind that is just a socket.
#include "proto/bulk/pipe.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <system_error>

#include "proto/bulk/shared_pipe.h"

namespace opchain::wire {
namespace {

// The first bytes of a connection. With them comes the rings' memory, if there is any.
constexpr std::string_view kGreeting = "opchain1";

Result<std::size_t> moved(ssize_t count) {
  if (count >= 0) return static_cast<std::size_t>(count);
  if (errno == EAGAIN || errno == EINTR) return std::size_t{0};
  return broken(std::generic_category().message(errno));
}

class SocketPipe final : public Pipe {
 public:
  using Pipe::Pipe;

  Result<std::size_t> write(std::span<const Bytes> pieces) override { return write_socket(pieces); }

  Result<std::size_t> read(std::span<std::byte> out) override { return read_socket(out); }

  bool readable() override {
    pollfd question{descriptor(), POLLIN, 0};
    return ::poll(&question, 1, 0) > 0;
  }

  short arm(bool to_read, bool to_write) override {
    return (to_read ? POLLIN : 0) | (to_write ? POLLOUT : 0);
  }
};

// A new socket has room for so little.
Status greet(const Descriptor& socket, int file) {
  return moved(send_with_file(socket.get(), kGreeting, file)).status();
}

}  // namespace

Status broken(std::string_view cause) { return failure(ErrorCode::kWorkerLost, "{}", cause); }

Result<std::shared_ptr<const std::byte>> Pipe::borrow(const Loan& /*loan*/, std::size_t /*bytes*/) {
  return broken("it lent memory over a channel that shares none");
}

Result<std::size_t> Pipe::write_socket(std::span<const Bytes> pieces) const {
  std::array<iovec, 32> vectors;
  msghdr message{nullptr, 0, vectors.data(), std::min(pieces.size(), vectors.size()), nullptr,
                 0,       0};
  for (std::size_t n = 0; n < message.msg_iovlen; ++n) {
    vectors[n] = {const_cast<std::byte*>(pieces[n].data()), pieces[n].size()};
  }
  return moved(::sendmsg(descriptor(), &message, MSG_DONTWAIT | MSG_NOSIGNAL));
}

Result<std::size_t> Pipe::read_socket(std::span<std::byte> out) const {
  const ssize_t count = severed() ? 0 : ::recv(descriptor(), out.data(), out.size(), MSG_DONTWAIT);
  return count == 0 && !out.empty() ? broken(kClosed) : moved(count);
}

void Pipe::sever() {
  severed_ = true;
  ::shutdown(socket_.get(), SHUT_RDWR);
}

bool is_unix_socket(const Descriptor& socket) {
  int family = 0;
  socklen_t size = sizeof family;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_DOMAIN, &family, &size);
  return family == AF_UNIX;
}

std::unique_ptr<Pipe> make_socket_pipe(Descriptor socket, Channel channel) {
  return std::make_unique<SocketPipe>(std::move(socket), channel);
}

Result<std::unique_ptr<Pipe>> open_socket_pipe(Descriptor socket, Channel channel) {
  OPCHAIN_RETURN_IF_FAILED(greet(socket, -1));
  return make_socket_pipe(std::move(socket), channel);
}

Result<std::unique_ptr<Pipe>> open_shared_pipe(Descriptor socket, std::size_t ring_bytes) {
  const Descriptor file = make_shared_file(Rings::file_bytes(ring_bytes));
  if (!file) return broken("the system has no shared memory to give");
  OPCHAIN_RETURN_IF_FAILED(greet(socket, file.get()));
  return make_shared_pipe(std::move(socket), file, true);
}

Result<std::unique_ptr<Pipe>> accept_pipe(Descriptor socket, Channel channel) {
  std::array<char, kGreeting.size()> greeting{};
  Descriptor file;
  if (receive_with_file(socket.get(), greeting, file) <= 0) return broken("it said nothing");
  if (std::string_view(greeting.data(), greeting.size()) != kGreeting) {
    return invalid("a connection that doesn't speak the bulk protocol");
  }
  if (file) return make_shared_pipe(std::move(socket), file, false);
  return make_socket_pipe(std::move(socket), channel);
}

}  // namespace opchain::wire
