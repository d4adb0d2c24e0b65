// Why a handshake failed, in words that say what to put right.
#pragma once

#include <openssl/types.h>

#include <string>

namespace opchain::wire {

// After a call on `session` that failed, on the same thread. "It" is the other end.
std::string tls_fault(SSL* session);

}  // namespace opchain::wire
