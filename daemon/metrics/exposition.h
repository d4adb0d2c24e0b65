// A worker's figures in Prometheus's text format. docs/monitoring.md lists them.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "opchain/v1/admin.pb.h"

namespace opchain::daemon {

// What is read on the loop, so that the text can be made elsewhere.
struct Figures {
  struct TokenUse {
    std::string device;
    std::string token;
    std::size_t used_bytes;
    // SIZE_MAX if it has none.
    std::size_t quota_bytes;
  };

  v1::WorkerStatus status;
  std::vector<TokenUse> tokens;
  std::chrono::system_clock::time_point started;
  std::optional<std::chrono::system_clock::time_point> certificate_expiry;
};

inline constexpr char kExpositionType[] = "text/plain; version=0.0.4; charset=utf-8";

// With this process's use of memory and descriptors added.
std::string expose(const Figures& figures);

}  // namespace opchain::daemon
