#include "proto/bulk/tls_pipe.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>

#include <array>
#include <cstring>

#include "core/limits.h"
#include "core/system/openssl.h"
#include "proto/bulk/tls_fault.h"

namespace opchain::wire {
namespace {

constexpr std::size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
// A sealed record, and a change of keys before it.
constexpr std::size_t kRecordRoom = kRecordBytes + 128;
// What one system call moves. It stays in the processor's cache.
constexpr std::size_t kBatchBytes = 16 * kRecordRoom;
// Far within what AES-GCM is safe for, which OpenSSL doesn't watch (RFC 8446, section 5.5).
constexpr std::uint64_t kRecordsPerKey = 16'384;

// OpenSSL sees only a buffer each way. On a socket it would make a system call for each record, and
// its own read-ahead moves all that is left in its buffer after each.
class TlsPipe final : public Pipe {
 public:
  // The end that accepts has no `peer`.
  TlsPipe(Descriptor socket, const Tls& tls, const Address* peer)
      : Pipe(std::move(socket), Channel::kTcp), session_(SSL_new(tls.context().get())) {
    BIO* inner = nullptr;
    BIO* outer = nullptr;
    check_invariant(session_ && BIO_new_bio_pair(&inner, kBatchBytes, &outer, kBatchBytes) == 1,
                    "there is memory for a connection");
    wire_.reset(outer);
    SSL_set_bio(session(), inner, inner);
    if (peer == nullptr) {
      SSL_set_accept_state(session());
    } else {
      SSL_set_connect_state(session());
      expect(peer->name.empty() ? peer->host.substr(0, peer->host.find('%')) : peer->name);
    }
  }

  ~TlsPipe() override {
    if (failure_.ok() && established_ && SSL_shutdown(session()) >= 0) static_cast<void>(send());
    ERR_clear_error();
  }

  SSL* session() const { return session_.get(); }

  // Bytes count as moved only when all of their record is in the socket, so none are left waiting
  // for a call that never comes.
  Result<std::size_t> write(std::span<const Bytes> pieces) override {
    if (!established_ && !shake_hands()) return nothing();
    if (sealed_ == 0) OPCHAIN_RETURN_IF_FAILED(seal(pieces));
    OPCHAIN_RETURN_IF_FAILED(send());
    std::size_t offered = 0;
    for (const Bytes piece : pieces) offered += piece.size();
    const std::size_t held = unsent() == 0 ? 0 : std::min(sealed_, unsent() + kRecordBytes);
    const std::size_t count = std::min(offered, sealed_ - held);
    sealed_ -= count;
    return count;
  }

  Result<std::size_t> read(std::span<std::byte> out) override {
    if (out.empty() || !readable()) return nothing();
    if (!failure_.ok()) return failure_;
    std::size_t total = 0;
    for (std::size_t count = 0; total < out.size(); total += count) {
      if (!went_on(SSL_read_ex, &out[total], out.size() - total, &count)) break;
    }
    return total;
  }

  bool readable() override {
    if (severed() && failure_.ok()) failure_ = broken(kClosed);
    if (failure_.ok() && (established_ || shake_hands())) {
      if (has_byte() || (receive() && has_byte())) return true;
    }
    return !failure_.ok();
  }

  short arm(bool to_read, bool to_write) override {
    if (!established_ && !shake_hands()) {
      return failure_.ok() ? POLLIN | (unsent() > 0 ? POLLOUT : 0) : 0;
    }
    if (to_read && (has_byte() || !failure_.ok())) return 0;
    return (to_read ? POLLIN : 0) | (to_write ? POLLOUT : 0);
  }

 private:
  void expect(const std::string& name) {
    SSL_set_verify(session(), SSL_VERIFY_PEER, nullptr);
    X509_VERIFY_PARAM* const expected = SSL_get0_param(session());
    if (X509_VERIFY_PARAM_set1_ip_asc(expected, name.c_str()) == 1) return;
    X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    // To OpenSSL, no name means any, and a leading dot any subdomain.
    if (name.empty() || name.starts_with('.') ||
        X509_VERIFY_PARAM_set1_host(expected, name.data(), name.size()) != 1) {
      failure_ = failure(ErrorCode::kPermissionDenied, "no certificate can have its name");
    }
    SSL_set_tlsext_host_name(session(), name.c_str());
  }

  Result<std::size_t> nothing() const {
    return failure_.ok() ? Result<std::size_t>(0) : Result<std::size_t>(failure_);
  }

  // Makes a call of OpenSSL. If that didn't go on, it needs input or has failed.
  template <class Call, class... Arguments>
  bool went_on(Call call, Arguments... arguments) {
    // What others have left in the thread's queue would pass for this call's error.
    ERR_clear_error();
    const int result = call(session(), arguments...);
    if (result > 0) return true;
    const int error = SSL_get_error(session(), result);
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) return false;
    if (error != SSL_ERROR_SSL) {
      failure_ = broken(kClosed);
    } else {
      // With TLS 1.3, a client hears only after its handshake that its certificate was refused.
      const bool refused = !established_ || (!heard_ && SSL_is_server(session()) == 0);
      failure_ = failure(refused ? ErrorCode::kPermissionDenied : ErrorCode::kWorkerLost, "{}",
                         tls_fault(session()));
      static_cast<void>(send());  // The alert that tells the other end why.
    }
    return false;
  }

  // Whether that is done. It reads once, so a stranger can't keep the thread.
  bool shake_hands() {
    if (!failure_.ok()) return false;
    receive();
    established_ = failure_.ok() && went_on(SSL_do_handshake);
    if (failure_.ok()) failure_ = send();
    return established_;
  }

  // Without a system call. If not, OpenSSL has taken all input.
  bool has_byte() {
    if (SSL_pending(session()) > 0) return true;
    if (!failure_.ok() || BIO_ctrl_wpending(wire_.get()) == 0) return false;
    char byte = 0;
    const bool has = went_on(SSL_peek, &byte, 1);
    heard_ = heard_ || has;
    return has;
  }

  // Whether anything came.
  bool receive() {
    char* room = nullptr;
    const int size = failure_.ok() ? BIO_nwrite0(wire_.get(), &room) : 0;
    if (size <= 0) return false;
    const Result<std::size_t> count = read_socket(std::as_writable_bytes(std::span(room, size)));
    if (!count.ok()) failure_ = count.status();
    return count.ok() && *count > 0 && BIO_nwrite(wire_.get(), &room, static_cast<int>(*count)) > 0;
  }

  std::size_t unsent() const { return BIO_ctrl_pending(wire_.get()); }

  Status send() {
    while (unsent() > 0) {
      char* data = nullptr;
      const int size = BIO_nread0(wire_.get(), &data);
      const Bytes bytes = std::as_bytes(std::span(data, size));
      const Result<std::size_t> count = write_socket({&bytes, 1});
      if (!count.ok()) return count.status();
      if (*count > 0) BIO_nread(wire_.get(), &data, static_cast<int>(*count));
      if (*count < bytes.size()) break;
    }
    return {};
  }

  // As many as the buffer takes, in full records. Only what straddles pieces is gathered first.
  Status seal(std::span<const Bytes> pieces) {
    std::array<std::byte, kRecordBytes> gathered;
    Bytes rest;
    const auto take = [&](std::size_t most) {
      for (; rest.empty() && !pieces.empty(); pieces = pieces.subspan(1)) rest = pieces.front();
      const Bytes taken = rest.first(std::min(most, rest.size()));
      rest = rest.subspan(taken.size());
      return taken;
    };
    while (unsent() + kRecordRoom <= kBatchBytes) {
      Bytes record = take(kRecordBytes);
      if (record.empty()) break;
      if (record.size() < kRecordBytes && !pieces.empty()) {
        std::size_t size = 0;
        for (Bytes part = record; !part.empty(); part = take(kRecordBytes - size)) {
          std::memcpy(&gathered[size], part.data(), part.size());
          size += part.size();
        }
        record = std::span(gathered).first(size);
      }
      if (++records_ % kRecordsPerKey == 0 && SSL_version(session()) >= TLS1_3_VERSION) {
        SSL_key_update(session(), SSL_KEY_UPDATE_NOT_REQUESTED);
      }
      if (!went_on(SSL_write, record.data(), static_cast<int>(record.size()))) {
        return failure_.ok() ? broken("it interrupted a TLS record") : failure_;
      }
      sealed_ += record.size();
    }
    return {};
  }

  const Owned<SSL, SSL_free> session_;
  // The socket's side of the two buffers.
  Owned<BIO, BIO_free> wire_;
  // What reading gives from now on.
  Status failure_;
  bool established_ = false;
  bool heard_ = false;
  // Bytes that have been encrypted, and that write() has yet to count.
  std::size_t sealed_ = 0;
  std::uint64_t records_ = 0;
};

Async<Status> await_first_byte(Reactor& reactor, Pipe& pipe, Duration patience) {
  co_await GoTo(reactor);
  for (const Time start = reactor.now(); !pipe.readable();) {
    const short events = pipe.arm(true, false);
    if (events == 0) continue;
    const Duration left = patience - (reactor.now() - start);
    const bool ready = co_await reactor.ready(pipe.descriptor(), events, left);
    if (!ready || left <= Duration()) co_return broken("its TLS handshake took too long");
  }
  co_return pipe.read({}).status();
}

}  // namespace

std::unique_ptr<Pipe> open_tls_pipe(Descriptor socket, const Tls& tls, const Address& peer) {
  return std::make_unique<TlsPipe>(std::move(socket), tls, &peer);
}

std::unique_ptr<Pipe> accept_tls_pipe(Descriptor socket, const Tls& tls) {
  return std::make_unique<TlsPipe>(std::move(socket), tls, nullptr);
}

Async<Result<std::unique_ptr<Pipe>>> accept_stream(Reactor& reactor, Descriptor socket,
                                                   std::shared_ptr<Tls> tls, Duration patience) {
  if (tls == nullptr || is_unix_socket(socket)) {
    co_await GoTo(reactor);
    co_return make_socket_pipe(std::move(socket), Channel::kTcp);
  }
  std::unique_ptr<Pipe> pipe = accept_tls_pipe(std::move(socket), *tls);
  const Status status = co_await await_first_byte(reactor, *pipe, patience);
  if (!status.ok()) co_return status;
  co_return std::move(pipe);
}

Async<Status> try_grpc_handshake(Reactor& reactor, Descriptor socket, std::shared_ptr<Tls> tls,
                                 Address peer, Duration patience) {
  TlsPipe pipe(std::move(socket), tls == nullptr ? *Tls::make({}) : *tls, &peer);
  constexpr std::array<unsigned char, 3> kHttp2 = {2, 'h', '2'};
  SSL_set_alpn_protos(pipe.session(), kHttp2.data(), kHttp2.size());
  bool asked = false;
  SSL_set_cert_cb(
      pipe.session(), [](SSL*, void* flag) -> int { return *static_cast<bool*>(flag) = true; },
      &asked);
  const Status status = co_await await_first_byte(reactor, pipe, patience);

  if (tls == nullptr) {
    if (SSL_get_verify_result(pipe.session()) == X509_V_OK) co_return Status();
    co_return failure(ErrorCode::kPermissionDenied,
                      "it speaks TLS, and this end has no credentials");
  }
  if (status.ok() || status.code() == ErrorCode::kPermissionDenied) co_return status;
  if (!asked || SSL_is_init_finished(pipe.session()) == 0 || !pipe.readable()) co_return Status();
  co_return broken(tls->files()->certificate.empty() ? "it demands a client certificate"
                                                     : "it doesn't accept this end's certificate");
}

}  // namespace opchain::wire
