#include "core/system/tls_files.h"

namespace opchain {
Result<TlsFiles> read_tls_files(const std::filesystem::path&, TlsRole) { return invalid("no TLS"); }
}  // namespace opchain
