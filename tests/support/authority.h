// Certificates for tests, also such as `opchainctl credentials create` would never make.
#pragma once

#include <string>
#include <vector>

#include "core/system/tls_files.h"

namespace opchain::testing {

struct CertificateSetup {
  // Host names and IP addresses.
  std::vector<std::string> names = {"127.0.0.1", "127.0.0.2", "::1", "localhost"};
  // When it is valid, from now.
  int first_day = -1;
  int last_day = 1;
  // Its extended key usage, such as "clientAuth". None means any.
  std::string usage = {};
};

class Authority {
 public:
  // A new root, or an intermediate of `parent`.
  explicit Authority(const Authority* parent = nullptr);
  // The one that tests share.
  static const Authority& usual();

  const std::string& root() const { return own_.authority; }
  TlsFiles issue(const CertificateSetup& setup = {}) const;

 private:
  TlsFiles own_;
};

// Writes those that aren't empty to a credentials folder, which it makes. Returns the folder.
std::string save(const TlsFiles& files, const std::filesystem::path& folder);

}  // namespace opchain::testing
