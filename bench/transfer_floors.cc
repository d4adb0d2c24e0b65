// The floors of a transfer, between reused buffers: memcpy, one loopback TCP socket, and OpenSSL on
// one.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <cstring>
#include <optional>

#include "bench/child.h"
#include "bench/payload.h"
#include "core/system/descriptor.h"
#include "core/system/openssl.h"
#include "proto/tls.h"

namespace opchain::bench {
namespace {

constexpr char kUp = 'u', kDown = 'd';

// One end of a blocking socket, with OpenSSL on it if there is a context.
class End {
 public:
  End(Descriptor socket, SSL_CTX* context, int (*shake_hands)(SSL*))
      : socket_(std::move(socket)), tls_(context == nullptr ? nullptr : SSL_new(context)) {
    const int on = 1;
    ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (tls_ == nullptr) return;
    SSL_set_fd(tls_.get(), socket_.get());
    SSL_set_read_ahead(tls_.get(), 1);
    require(shake_hands(tls_.get()) == 1, "no handshake");
  }

  void send(const void* data, int bytes) const {
    require((tls_ ? SSL_write(tls_.get(), data, bytes) : ::send(socket_.get(), data, bytes, 0)) ==
                bytes,
            "send");
  }

  void receive(void* data, int bytes) const {
    for (auto* next = static_cast<char*>(data); bytes > 0;) {
      const ssize_t count = tls_ ? SSL_read(tls_.get(), next, bytes)
                                 : ::recv(socket_.get(), next, bytes, MSG_WAITALL);
      require(count > 0, "recv");
      next += count;
      bytes -= static_cast<int>(count);
    }
  }

 private:
  Descriptor socket_;
  Owned<SSL, SSL_free> tls_;
};

// Until it is killed.
void serve(const End& end) {
  const Payload payload;
  payload.clear();
  for (char request = 0;;) {
    end.receive(&request, 1);
    if (request == kDown) {
      end.send(payload.data(), kPayloadBytes);
    } else {
      end.receive(payload.data(), kPayloadBytes);
      end.send(&request, 1);
    }
  }
}

Samples connection_floor(const std::string& name, SSL_CTX* context) {
  sockaddr_in loopback{};
  loopback.sin_family = AF_INET;
  loopback.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* const address = reinterpret_cast<sockaddr*>(&loopback);
  socklen_t length = sizeof loopback;
  const Descriptor listener(::socket(AF_INET, SOCK_STREAM, 0));
  require(::bind(listener.get(), address, length) == 0 && ::listen(listener.get(), 1) == 0 &&
              ::getsockname(listener.get(), address, &length) == 0,
          "no listener");
  // It closes after the child has been killed.
  std::optional<End> end;
  const Child child([&] {
    serve({Descriptor(::accept(listener.get(), nullptr, nullptr)), context, SSL_accept});
  });

  Descriptor socket(::socket(AF_INET, SOCK_STREAM, 0));
  require(::connect(socket.get(), address, length) == 0, "no connection");
  end.emplace(std::move(socket), context, SSL_connect);
  const Payload payload;
  const auto up = [&] {
    char answer = 0;
    end->send(&kUp, 1);
    end->send(payload.data(), kPayloadBytes);
    end->receive(&answer, 1);
  };
  const auto down = [&] {
    end->send(&kDown, 1);
    end->receive(payload.data(), kPayloadBytes);
    read_payload(payload.data());
  };
  Samples samples;
  samples[name] = time_transfer([] {}, up);
  payload.clear();
  samples[name + ", then read"] = time_transfer([] {}, down);
  return samples;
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

Samples socket_floor() { return connection_floor("raw socket", nullptr); }

// With the cipher that opchain picks.
Samples openssl_floor(const std::string& credentials) {
  const auto tls = wire::Tls::make(read_tls_files(credentials, TlsRole::kWorker).value_or_throw());
  return connection_floor("bare OpenSSL", tls->context().get());
}

}  // namespace opchain::bench
