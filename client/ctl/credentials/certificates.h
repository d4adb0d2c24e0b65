// A cluster's certificate authority, and the certificates that it signs. All keys are P-256.
#pragma once

#include <openssl/x509.h>

#include <filesystem>
#include <string>
#include <vector>

#include "core/system/openssl.h"

namespace opchain::ctl {

struct Subject {
  std::string name;
  // A node's: DNS names, wildcards and IP addresses. With none it is a user, and can't serve.
  std::vector<std::string> hosts = {};
};

struct KeyPair {
  // As PEM text.
  std::string certificate;
  std::string key;
  // Such as 2029-04-09.
  std::string expires;
};

// Its functions throw Error.
class Authority {
 public:
  // A new one, which outlasts certificates of `days` by ten years.
  static Authority make(int days);
  // From ca.crt and ca.key.
  static Authority read(const std::filesystem::path& folder);

  const KeyPair& files() const { return files_; }
  // With a new key. It ends after `days`, or with the authority if that is sooner.
  KeyPair issue(const Subject& subject, int days) const;

 private:
  Authority() = default;

  Owned<X509, X509_free> certificate_;
  Owned<EVP_PKEY, EVP_PKEY_free> key_;
  KeyPair files_;
};

inline constexpr char kAuthorityKeyFile[] = "ca.key";

}  // namespace opchain::ctl
