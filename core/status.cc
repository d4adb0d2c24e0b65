#include "core/status.h"

#include <array>
#include <cstdio>
#include <cstdlib>

namespace opchain {

std::string_view to_string(ErrorCode code) {
  static constexpr auto kNames = std::to_array<std::string_view>({"invalid_argument",
                                                                  "failed",
                                                                  "freed",
                                                                  "unknown",
                                                                  "cancelled",
                                                                  "deadline_exceeded",
                                                                  "out_of_memory",
                                                                  "limit_exceeded",
                                                                  "skipped",
                                                                  "not_found",
                                                                  "permission_denied",
                                                                  "io",
                                                                  "bad_file",
                                                                  "worker_lost",
                                                                  "worker_restarted",
                                                                  "session_closed",
                                                                  "version_mismatch",
                                                                  "internal",
                                                                  "device_lost",
                                                                  "draining"});
  static_assert(kNames.size() == static_cast<std::size_t>(ErrorCode::kDraining));
  return kNames.at(static_cast<std::size_t>(code) - 1);
}

void check_invariant(bool holds, const char* what) {
  if (holds) [[likely]] {
    return;
  }
  fmt::print(stderr, "opchain: broken invariant: {}\n", what);
  std::abort();
}

}  // namespace opchain
