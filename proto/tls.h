// A process's TLS identity and trust, for gRPC and for bulk pipes alike.
#pragma once

#include <memory>

#include "core/system/tls_files.h"

namespace grpc {
class ServerCredentials;
}

namespace opchain::wire {

// Any thread may use it. Wherever one is taken, null means no TLS, and a Unix socket never has any.
class Tls {
 public:
  // With `mutual`, it accepts only those who show a certificate from the authority.
  static std::shared_ptr<Tls> make(TlsFiles files, bool mutual = false);
  virtual ~Tls() = default;

  // For handshakes from now on, also through credentials that were handed out before. Connections
  // that are up stay as they are.
  virtual void replace(TlsFiles files) = 0;

  virtual std::shared_ptr<grpc::ServerCredentials> server_credentials() = 0;
};

}  // namespace opchain::wire
