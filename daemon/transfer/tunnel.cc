#include "daemon/transfer/tunnel.h"

#include <poll.h>
#include <sys/socket.h>

#include <system_error>

#include "core/limits.h"
#include "opchain/v1/worker.grpc.pb.h"
#include "proto/channel.h"

namespace opchain::daemon {
namespace {

Result<std::pair<Descriptor, Descriptor>> make_socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return failure(ErrorCode::kIo, "{}", std::generic_category().message(errno));
  }
  return std::pair(Descriptor(ends[0]), Descriptor(ends[1]));
}

}  // namespace

Result<Descriptor> Tunnels::open(const std::string& address) {
  const Result<Address> parsed = parse_address(address);
  if (!parsed.ok()) return parsed.status();
  auto pair = make_socket_pair();
  if (!pair.ok()) return pair.status();
  call(*parsed, std::move(pair->first));
  return std::move(pair->second);
}

wire::Detached Tunnels::call(Address address, Descriptor socket) {
  ++calls_;
  grpc::ClientContext context;
  v1::Worker::Stub stub(wire::dial(address, tls_, liveness_));
  wire::Step step;
  const auto rpc = stub.AsyncTunnel(&context, loop_.queue(), step.begin());
  connecting_.insert(&context);
  const bool started = co_await step;
  connecting_.erase(&context);
  const Stream stream{*rpc, *rpc, [&] { context.TryCancel(); }};
  if (started) static_cast<void>(co_await relay(stream, std::move(socket)));
  grpc::Status ignored;
  rpc->Finish(&ignored, step.begin());
  co_await step;
  --calls_;
}

void Tunnels::stop_connecting() {
  for (grpc::ClientContext* const context : connecting_) context->TryCancel();
}

wire::Async<Status> Tunnels::serve(Stream stream, std::function<void(Descriptor)> accept) {
  auto pair = make_socket_pair();
  if (!pair.ok()) co_return pair.status();
  accept(std::move(pair->second));
  co_return co_await relay(stream, std::move(pair->first));
}

wire::Async<bool> Tunnels::await(int socket, short events) {
  const bool ready = co_await reactor_.ready(socket, events, wire::kForever);
  co_await wire::GoTo(loop_);
  co_return ready;
}

wire::Async<Status> Tunnels::relay(const Stream& stream, Descriptor socket) {
  wire::Latch ended;
  relay_out(stream, socket.get(), ended);
  v1::Segment segment;
  wire::Step step;
  for (bool open = true; open;) {
    stream.reader.Read(&segment, step.begin());
    open = co_await step;
    for (std::string_view rest = segment.data(); open && !rest.empty();) {
      const ssize_t count = ::send(socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
      open = count >= 0 || errno == EAGAIN;
      if (count >= 0) rest.remove_prefix(count);
      if (open && count < 0) open = co_await await(socket.get(), POLLOUT);
    }
  }
  ::shutdown(socket.get(), SHUT_RDWR);
  stream.cancel();
  co_await ended;
  co_return Status();
}

wire::Detached Tunnels::relay_out(const Stream& stream, int socket, wire::Latch& ended) {
  const auto buffer = std::make_unique_for_overwrite<char[]>(Limits::kChunkBytes);
  v1::Segment segment;
  wire::Step step;
  for (bool open = true; open;) {
    const ssize_t count = ::recv(socket, buffer.get(), Limits::kChunkBytes, 0);
    if (count > 0) {
      segment.set_data(buffer.get(), count);
      stream.writer.Write(segment, step.begin());
      open = co_await step;
    } else if (count < 0 && errno == EAGAIN) {
      open = co_await await(socket, POLLIN);
    } else {
      open = false;
    }
  }
  stream.cancel();
  ended.open();
}

}  // namespace opchain::daemon
