// The floors of a transfer, between reused buffers: memcpy, and one loopback TCP socket.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cstring>

#include "bench/child.h"
#include "bench/payload.h"
#include "core/system/descriptor.h"

namespace opchain::bench {
namespace {

constexpr char kUp = 'u', kDown = 'd';

// Blocking calls on a socket with no timeout move everything or fail.
void send_all(const Descriptor& socket, const void* data, ssize_t bytes) {
  require(::send(socket.get(), data, bytes, 0) == bytes, "send");
}

void receive_all(const Descriptor& socket, void* data, ssize_t bytes) {
  require(::recv(socket.get(), data, bytes, MSG_WAITALL) == bytes, "recv");
}

void send_promptly(const Descriptor& socket) {
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

void serve(const Descriptor& listener) {
  const Descriptor socket(::accept(listener.get(), nullptr, nullptr));
  send_promptly(socket);
  const Payload payload;
  payload.clear();
  for (char request = 0; ::recv(socket.get(), &request, 1, 0) == 1;) {
    if (request == kDown) {
      send_all(socket, payload.data(), kPayloadBytes);
    } else {
      receive_all(socket, payload.data(), kPayloadBytes);
      send_all(socket, &request, 1);
    }
  }
}

}  // namespace

Samples memcpy_floor() {
  const Payload source, target;
  const auto copy = [&] { std::memcpy(target.data(), source.data(), kPayloadBytes); };
  target.clear();
  Samples samples;
  samples["memcpy"] = time_transfer([] {}, copy);
  samples["memcpy, then read"] = time_transfer([] {},
                                               [&] {
                                                 copy();
                                                 read_payload(target.data());
                                               });
  return samples;
}

Samples socket_floor() {
  sockaddr_in loopback{};
  loopback.sin_family = AF_INET;
  loopback.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* const address = reinterpret_cast<sockaddr*>(&loopback);
  socklen_t length = sizeof loopback;
  const Descriptor listener(::socket(AF_INET, SOCK_STREAM, 0));
  require(::bind(listener.get(), address, length) == 0 && ::listen(listener.get(), 1) == 0 &&
              ::getsockname(listener.get(), address, &length) == 0,
          "no listener");
  const Child child([&] { serve(listener); });

  const Descriptor socket(::socket(AF_INET, SOCK_STREAM, 0));
  require(::connect(socket.get(), address, length) == 0, "no connection");
  send_promptly(socket);
  const Payload payload;
  const auto up = [&] {
    char answer = 0;
    send_all(socket, &kUp, 1);
    send_all(socket, payload.data(), kPayloadBytes);
    receive_all(socket, &answer, 1);
  };
  const auto down = [&] {
    send_all(socket, &kDown, 1);
    receive_all(socket, payload.data(), kPayloadBytes);
    read_payload(payload.data());
  };
  Samples samples;
  samples["raw socket"] = time_transfer([] {}, up);
  payload.clear();
  samples["raw socket, then read"] = time_transfer([] {}, down);
  return samples;
}

}  // namespace opchain::bench
