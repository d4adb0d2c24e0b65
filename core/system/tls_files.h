// A credentials folder. Its names are those of a Kubernetes TLS secret, so one can be mounted as
// it.
#pragma once

#include <filesystem>
#include <string>

#include "core/status.h"

namespace opchain {

inline constexpr char kAuthorityFile[] = "ca.crt";
inline constexpr char kCertificateFile[] = "tls.crt";
inline constexpr char kKeyFile[] = "tls.key";
// A client's token, and a worker's named tokens.
inline constexpr char kTokenFile[] = "token";
inline constexpr char kNamedTokensFile[] = "tokens.yaml";

// As clean PEM text.
struct TlsFiles {
  // The authorities to trust. The system's are never used.
  std::string authority;
  // A chain that starts with the holder's own. A client may do without both.
  std::string certificate;
  std::string key;
};

enum class TlsRole { kClient, kWorker };

// Checks all that can be checked without another party. An error names the file, and never shows a
// key.
Result<TlsFiles> read_tls_files(const std::filesystem::path& folder, TlsRole role);

}  // namespace opchain
