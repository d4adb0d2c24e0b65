#include "proto/tls.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpcpp/security/server_credentials.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <mutex>

#include "core/system/openssl.h"

namespace opchain::wire {
namespace {

// AES-128 is the quickest where the processor has AES instructions.
constexpr char kSuites[] =
    "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256";
constexpr char kTls12Suites[] = "ECDHE+AESGCM:ECDHE+CHACHA20";

Owned<BIO, BIO_free> reader_of(const std::string& pem) {
  return Owned<BIO, BIO_free>(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
}

Owned<X509, X509_free> next_certificate(BIO* in) {
  return Owned<X509, X509_free>(PEM_read_bio_X509(in, nullptr, nullptr, nullptr));
}

bool set_identity(SSL_CTX* context, const TlsFiles& files) {
  const auto chain = reader_of(files.certificate);
  const Owned<EVP_PKEY, EVP_PKEY_free> key(
      PEM_read_bio_PrivateKey(reader_of(files.key).get(), nullptr, nullptr, nullptr));
  const bool ok = SSL_CTX_use_certificate(context, next_certificate(chain.get()).get()) == 1 &&
                  SSL_CTX_use_PrivateKey(context, key.get()) == 1;
  // One that is too weak to send is one that verifying did without.
  while (const auto issuer = next_certificate(chain.get())) {
    SSL_CTX_add1_chain_cert(context, issuer.get());
  }
  return ok;
}

// For both ends of a connection. One that dials always verifies.
std::shared_ptr<SSL_CTX> make_context(const TlsFiles& files, bool mutual) {
  std::shared_ptr<SSL_CTX> owner(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* const context = owner.get();
  check_invariant(context != nullptr, "OpenSSL has TLS");
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_security_level(context, kTlsSecurityLevel);
  SSL_CTX_set_ciphersuites(context, kSuites);
  SSL_CTX_set_cipher_list(context, kTls12Suites);
  // Connections are kept, not resumed, so each one's certificate is checked afresh.
  SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
  if (mutual)
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);

  const auto authorities = reader_of(files.authority);
  while (const auto authority = next_certificate(authorities.get())) {
    X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get());
  }
  check_invariant(files.key.empty() || set_identity(context, files),
                  "OpenSSL takes a certificate and a key that have been checked");
  ERR_clear_error();
  return owner;
}

// gRPC's C core asks for new files before each handshake. Its C++ API can only poll a folder.
class CurrentCredentials final : public grpc::ServerCredentials {
 public:
  CurrentCredentials(std::shared_ptr<const Tls> tls, bool mutual)
      : tls_(std::move(tls)), mutual_(mutual) {}

  void SetAuthMetadataProcessor(const std::shared_ptr<grpc::AuthMetadataProcessor>&) override {
    check_invariant(false, "tokens are checked by the calls' handlers");
  }

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    const Owned<grpc_server_credentials, grpc_server_credentials_release> credentials(
        grpc_ssl_server_credentials_create_with_options(
            grpc_ssl_server_credentials_create_options_using_config_fetcher(
                mutual_ ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                        : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
                fetch, this)));
    return grpc_server_add_http2_port(server, address.c_str(), credentials.get());
  }

  static grpc_ssl_certificate_config_reload_status fetch(
      void* argument, grpc_ssl_server_certificate_config** config) {
    auto& self = *static_cast<CurrentCredentials*>(argument);
    const std::lock_guard lock(self.mutex_);
    const std::shared_ptr<const TlsFiles> files = self.tls_->files();
    if (std::exchange(self.given_, files) == files) {
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    }
    const grpc_ssl_pem_key_cert_pair pair{files->key.c_str(), files->certificate.c_str()};
    *config = grpc_ssl_server_certificate_config_create(files->authority.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  const std::shared_ptr<const Tls> tls_;
  const bool mutual_;
  std::mutex mutex_;
  std::shared_ptr<const TlsFiles> given_;
};

class OpenSslTls final : public Tls, public std::enable_shared_from_this<OpenSslTls> {
 public:
  explicit OpenSslTls(bool mutual) : mutual_(mutual) {}

  void replace(TlsFiles files) override {
    std::shared_ptr<SSL_CTX> context = make_context(files, mutual_);
    const std::lock_guard lock(mutex_);
    files_ = std::make_shared<const TlsFiles>(std::move(files));
    context_ = std::move(context);
  }

  std::shared_ptr<const TlsFiles> files() const override {
    const std::lock_guard lock(mutex_);
    return files_;
  }

  std::shared_ptr<SSL_CTX> context() const override {
    const std::lock_guard lock(mutex_);
    return context_;
  }

  std::chrono::system_clock::time_point expiry() const override {
    using Clock = std::chrono::system_clock;
    const std::shared_ptr<const TlsFiles> current = files();
    const auto chain = reader_of(current->certificate);
    // In seconds, as the year 9999 is common and is beyond the clock.
    std::time_t first = Clock::to_time_t(Clock::time_point::max());
    while (const auto certificate = next_certificate(chain.get())) {
      std::tm end = {};
      ASN1_TIME_to_tm(X509_get0_notAfter(certificate.get()), &end);
      first = std::min(first, ::timegm(&end));
    }
    ERR_clear_error();
    return Clock::from_time_t(first);
  }

  std::shared_ptr<grpc::ServerCredentials> server_credentials() override {
    return std::make_shared<CurrentCredentials>(shared_from_this(), mutual_);
  }

 private:
  const bool mutual_;
  mutable std::mutex mutex_;
  std::shared_ptr<const TlsFiles> files_;
  std::shared_ptr<SSL_CTX> context_;
};

}  // namespace

std::shared_ptr<Tls> Tls::make(TlsFiles files, bool mutual) {
  auto tls = std::make_shared<OpenSslTls>(mutual);
  tls->replace(std::move(files));
  return tls;
}

}  // namespace opchain::wire
