#include "daemon/server/grpc_log.h"

#include <google/protobuf/message_lite.h>
#include <grpc/support/log.h>
#include <spdlog/spdlog.h>

#include <chrono>
#include <mutex>
#include <utility>

#include "core/text.h"

namespace opchain::daemon {
namespace {

constexpr int kMaxLinesPerSecond = 20;

// gRPC calls from any thread, and has no argument for state.
bool may_log() {
  static std::mutex mutex;
  static std::chrono::steady_clock::time_point second_ends;
  static int lines = 0;
  const std::lock_guard lock(mutex);
  if (const auto now = std::chrono::steady_clock::now(); now >= second_ends) {
    second_ends = now + std::chrono::seconds(1);
    lines = 0;
  }
  if (++lines == kMaxLinesPerSecond + 1) spdlog::warn("gRPC: leaving out the rest of this second");
  return lines <= kMaxLinesPerSecond;
}

void write_line(gpr_log_func_args* line) {
  const std::string_view text = line->message;
  // Only GRPC_VERBOSITY asks for these.
  if (line->severity != GPR_LOG_SEVERITY_ERROR) return spdlog::debug("gRPC: {}", printable(text));
  if (!may_log()) return;
  if (text.starts_with("Handshake failed")) {
    // OpenSSL's reason follows its codes.
    spdlog::warn("a TLS handshake failed on a gRPC connection: {}",
                 printable(text.substr(text.rfind(':') + 1)));
  } else {
    spdlog::warn("gRPC: {}", printable(text));
  }
}

}  // namespace

void adopt_grpc_log() {
  gpr_set_log_function(write_line);
#if GOOGLE_PROTOBUF_VERSION < 4022000
  // It complains of each string in a request that isn't UTF-8. Later versions log through Abseil.
  google::protobuf::SetLogHandler(
      [](auto /*level*/, auto /*file*/, int /*line*/, const std::string& text) {
        if (may_log()) spdlog::warn("Protobuf: {}", printable(text));
      });
#endif
}

}  // namespace opchain::daemon
