// A process's TLS identity and trust, for gRPC and for bulk pipes alike.
#pragma once

#include <chrono>
#include <memory>

#include "core/system/tls_files.h"

struct ssl_ctx_st;  // NOLINT(readability-identifier-naming)

namespace grpc {
class ServerCredentials;
}

namespace opchain::wire {

// Any thread may use it. Wherever one is taken, null means no TLS, and a Unix socket never has any.
class Tls {
 public:
  // With `mutual`, it accepts only those who show a certificate from the authority. The files are
  // what read_tls_files() gave.
  static std::shared_ptr<Tls> make(TlsFiles files, bool mutual = false);
  virtual ~Tls() = default;

  // For handshakes from now on, also through server credentials that were handed out before.
  // Connections that are up stay as they are.
  virtual void replace(TlsFiles files) = 0;

  // Both point elsewhere after each replace().
  virtual std::shared_ptr<const TlsFiles> files() const = 0;
  virtual std::shared_ptr<ssl_ctx_st> context() const = 0;

  // When the first certificate of its own chain runs out, or the end of time if it has none.
  virtual std::chrono::system_clock::time_point expiry() const = 0;

  // For one listener.
  virtual std::shared_ptr<grpc::ServerCredentials> server_credentials() = 0;
};

}  // namespace opchain::wire
