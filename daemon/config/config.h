// A worker's settings: flags, over OPCHAIN_* variables, over a YAML file, over the defaults.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/limits.h"
#include "core/system/address.h"
#include "core/system/channel_kind.h"
#include "core/system/tls_files.h"
#include "daemon/config/tokens.h"
#include "daemon/runtime/fusion_mode.h"

namespace opchain::daemon {

// BulkEndpoints of the wire protocol.
struct BulkEndpoints {
  std::vector<std::uint16_t> ports;
  bool paths = false;
  std::string local;
};

// Which of the node's GPUs the worker owns.
struct GpuChoice {
  enum class Kind : std::uint8_t {
    kAuto,  // All that work, each opened when it is first used.
    kNone,
    kRequired,  // The worker doesn't start without them.
  };

  Kind kind = Kind::kAuto;
  // The driver's numbers. Empty means all.
  std::vector<int> ordinals = {};
};

enum class LogFormat : std::uint8_t { kText, kJson };

// Complete and checked: defaults are filled in, and the credentials have been read.
struct Config {
  std::vector<Address> listen;
  std::filesystem::path token_file;
  std::filesystem::path named_tokens;
  std::filesystem::path credentials;
  bool mutual_tls = false;
  // Not settings: what those files hold.
  std::vector<Token> tokens;
  std::optional<TlsFiles> tls;
  bool trusted_network = false;
  std::optional<Address> advertise;
  // The best that it offers and uses.
  Channel channel = Channel::kShm;
  // Not a setting: what has been bound beside the listeners.
  BulkEndpoints bulk;
  // In errors and logs. If empty: `advertise`, or else the first listener.
  std::string name;

  std::size_t memory_limit_bytes = 0;
  // On each device. 0 is all of its limit.
  std::size_t session_quota_bytes = 0;
  std::size_t threads = 0;
  GpuChoice gpus;
  // For each GPU. 0 is most of what it has.
  std::size_t gpu_memory_limit_bytes = 0;
  // Not a setting: the GPU driver that is in use, or why none is.
  std::string cuda;
  // If empty, the worker reads and writes no files for clients.
  std::filesystem::path data_dir;

  // If empty, compiled kernels aren't kept on disk. The worker does without the default folder if
  // it must, but not without one that was asked for.
  std::filesystem::path kernel_cache;
  bool kernel_cache_is_default = false;
  Fusion fusion = Fusion::kHot;
  std::vector<std::filesystem::path> plugins;

  std::optional<Address> metrics;
  std::string log_level = "info";
  LogFormat log_format = LogFormat::kText;
  std::chrono::milliseconds shutdown_grace{10'000};
  // A socket to the process that launched the worker. The worker writes its listeners' addresses
  // there, one to a line with an empty line after, and exits when the other end closes.
  std::optional<int> parent_fd;

  Limits limits;
  // Not a setting: what to log once there is a log.
  std::vector<std::string> warnings;
};

// In errors and logs.
std::string worker_name(const Config& config);

// The configuration to run with, or the status to exit with after a message has been printed: for
// --help, --version, --check-config and any mistake.
std::variant<Config, int> configure(int argc, const char* const* argv);

// The same again, for a worker that started with `running`. Only the log level, the tokens and the
// certificates can change, and this warns of any other difference.
Result<Config> reconfigure(int argc, const char* const* argv, const Config& running);

}  // namespace opchain::daemon
