// What the users of OpenSSL share.
#pragma once

#include <memory>

namespace opchain {

// 112 bits: RSA keys of 2048 bits or more, and no SHA-1 signatures.
inline constexpr int kTlsSecurityLevel = 2;

template <auto Free>
struct FreeWith {
  void operator()(auto* object) const { Free(object); }
};

// Such as Owned<X509, X509_free>.
template <class T, auto Free>
using Owned = std::unique_ptr<T, FreeWith<Free>>;

}  // namespace opchain
