#include "proto/tls.h"

namespace opchain::wire {
std::shared_ptr<Tls> Tls::make(TlsFiles, bool) { std::abort(); }
}  // namespace opchain::wire
