// The channels that the contract of proto/bulk/pipe.h is tested on.
#pragma once

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <catch2/catch.hpp>
#include <cstring>
#include <random>

#include "core/limits.h"
#include "proto/bulk/tls_pipe.h"
#include "tests/support/authority.h"
#include "tests/support/process.h"

namespace opchain::testing {

using namespace wire;
using Buffer = std::vector<std::byte>;
using Sockets = std::pair<Descriptor, Descriptor>;

inline constexpr std::size_t kRingBytes = 64 * kKiB;
inline constexpr int kPatienceMs = std::chrono::milliseconds(testing::kPatience).count();

inline bool polled(int socket, short events, int timeout_ms = kPatienceMs) {
  pollfd question{socket, events, 0};
  return ::poll(&question, 1, timeout_ms) > 0;
}

inline Sockets unix_sockets() {
  std::array<int, 2> ends{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

inline Sockets tcp_sockets() {
  const Descriptor listener(::socket(AF_INET, SOCK_STREAM, 0));
  Descriptor dialler(::socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in local{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t size = sizeof local;
  auto* const address = reinterpret_cast<sockaddr*>(&local);
  REQUIRE((::bind(listener.get(), address, size) == 0 && ::listen(listener.get(), 1) == 0 &&
           ::getsockname(listener.get(), address, &size) == 0 &&
           ::connect(dialler.get(), address, size) == 0 &&
           ::fcntl(dialler.get(), F_SETFL, O_NONBLOCK) == 0));
  return {std::move(dialler),
          Descriptor(::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK))};
}

inline const Tls& mutual_tls() {
  static const std::shared_ptr<Tls> tls = Tls::make(Authority::usual().issue(), true);
  return *tls;
}

struct Kind {
  const char* name;
  Channel channel;
  bool lends;
  Sockets (*connect)();
  Result<std::unique_ptr<Pipe>> (*open)(Descriptor);
  bool encrypts = false;
};

// A new channel adds its line.
inline constexpr auto kKinds = std::to_array<Kind>({
    {"shared rings", Channel::kShm, true, unix_sockets,
     [](Descriptor socket) { return open_shared_pipe(std::move(socket), kRingBytes); }},
    {"Unix socket", Channel::kTcp, false, unix_sockets,
     [](Descriptor socket) { return open_socket_pipe(std::move(socket), Channel::kTcp); }},
    {"TCP socket", Channel::kTcp, false, tcp_sockets,
     [](Descriptor socket) { return open_socket_pipe(std::move(socket), Channel::kTcp); }},
    {"TLS", Channel::kTcp, false, tcp_sockets,
     [](Descriptor socket) -> Result<std::unique_ptr<Pipe>> {
       return open_tls_pipe(std::move(socket), mutual_tls(), {.host = "127.0.0.1"});
     },
     true},
});

struct Ends {
  Ends(const Kind& kind, bool near_dials)
      : kind(kind),
        info(Catch::MessageBuilder("", {__FILE__, __LINE__}, Catch::ResultWas::Info)
             << kind.name << (near_dials ? ", from the dialler" : ", to the dialler")) {
    auto [dialler, acceptor] = kind.connect();
    near = kind.open(std::move(dialler)).value_or_throw();
    if (kind.encrypts) {
      far = accept_tls_pipe(std::move(acceptor), mutual_tls());
      // A first byte sees the handshake through.
      std::byte byte{};
      REQUIRE(eventually(
          [&] { return !far->readable() && near->write(Bytes(&byte, 1)).value_or_throw() == 1; }));
      REQUIRE(eventually([&] { return far->read({&byte, 1}).value_or_throw() == 1; }));
    } else {
      REQUIRE(polled(acceptor.get(), POLLIN));
      far = accept_pipe(std::move(acceptor), Channel::kTcp).value_or_throw();
    }
    if (!near_dials) std::swap(near, far);
  }

  const Kind kind;
  const Catch::ScopedMessage info;
  std::unique_ptr<Pipe> near, far;
};

// The test runs once for each kind and direction.
inline Ends each_pipe() { return {GENERATE(from_range(kKinds)), GENERATE(true, false)}; }
inline Ends each_lending_pipe() {
  return {GENERATE(filter([](const Kind& kind) { return kind.lends; }, from_range(kKinds))),
          GENERATE(true, false)};
}

inline Buffer noise(std::size_t bytes) {
  std::mt19937_64 random(bytes);
  std::vector<std::uint64_t> words((bytes / 8) + 1);
  std::ranges::generate(words, std::ref(random));
  const Bytes all = std::as_bytes(std::span(words)).first(bytes);
  return {all.begin(), all.end()};
}

inline bool comes_to_fail(Pipe& pipe, bool to_read) {
  Buffer buffer(kKiB);
  return eventually([&] {
    pipe.arm(to_read, !to_read);
    return !(to_read ? pipe.read(buffer) : pipe.write(Bytes(buffer))).ok();
  });
}

}  // namespace opchain::testing
