#include "daemon/config/settings.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "daemon/config/value_kinds.h"

namespace opchain::daemon {
namespace {

template <class T>
auto& field(auto& config, T Config::* member) {
  return config.*member;
}

template <class T>
auto& field(auto& config, T Limits::* member) {
  return config.limits.*member;
}

template <class Member, class ValueKind>
Setting row(const char* key, Member member, ValueKind kind, std::string_view help = {}) {
  const auto assign = [=](Config& config, const Assignment& given) {
    auto value = kind.parse(given);
    if (value.ok()) field(config, member) = std::move(*value);
    return value.status();
  };
  const auto show = [=](const Config& config) { return ValueKind::show(field(config, member)); };
  return {key, help, ValueKind::kForm, ValueKind::kPlaceholder, assign, show};
}

Setting reloadable(Setting setting) {
  setting.reloadable = true;
  return setting;
}

}  // namespace

std::span<const Setting> settings() {
  using namespace value_kinds;
  constexpr Size kSizeOrZero{{}, true};
  constexpr Period kDurationOrZero{{}, true};
  static const std::vector<Setting> kTable = {
      row("listen", &Config::listen, Listeners{},
          "unix:PATH, host:port or [v6]:port; repeatable (default: a private socket)"),
      reloadable(row("token_file", &Config::token_file, Path{},
                     "One token, which may do everything; TCP needs a token")),
      reloadable(
          row("named_tokens", &Config::named_tokens, Path{},
              "A YAML file of tokens with roles and quotas (default: tokens.yaml in credentials)")),
      reloadable(row("credentials", &Config::credentials, Path{},
                     "A folder with ca.crt, tls.crt and tls.key, which turns TLS on")),
      row("mutual_tls", &Config::mutual_tls, Switch{}, "Accept only those who show a certificate"),
      row("trusted_network", &Config::trusted_network, Switch{},
          "Allow listening beyond loopback without TLS, and NCCL and UCC between hosts"),
      row("advertise", &Config::advertise, DialledAddress{},
          "Where other workers reach this one (default: where the client did)"),
      row("channel", &Config::channel, Choice<Channel, kChannelNames>{},
          "The best way for large tensors: shm, tcp, or grpc for no bulk port (default: shm)"),
      row("name", &Config::name, Name{}, "This worker in errors and logs (default: its address)"),
      row("memory_limit", &Config::memory_limit_bytes, Size{},
          "For all tensors on the CPU, such as 2GiB (default: 3/4 of the available memory)"),
      row("session_quota", &Config::session_quota_bytes, SizeIfSet{},
          "For one session's tensors on each device (default: the device's limit)"),
      row("gpus", &Config::gpus, Gpus{},
          "auto, none, or those that it must have: all, or numbers such as 0,1 (default: auto)"),
      row("gpu_memory_limit", &Config::gpu_memory_limit_bytes, SizeIfSet{},
          "For all tensors on each GPU (default: 9/10 of its memory)"),
      row("threads", &Config::threads, Count{{}, 4096},
          "Compute threads (default: one per available CPU)"),
      row("data_dir", &Config::data_dir, Path{},
          "The folder below which clients may load and save (default: none)"),
      row("kernel_cache", &Config::kernel_cache, Path{},
          "A private folder for compiled kernels; '' for none (default: ~/.cache/opchain)"),
      row("fusion", &Config::fusion, Choice<Fusion, kFusionModes>{},
          "Which runs of ops become one kernel: off, hot or always (default: hot)"),
      row("plugins", &Config::plugins, Paths{},
          "A shared library with custom ops; repeatable (default: none)"),
      row("metrics", &Config::metrics, MetricsAddress{},
          "Where Prometheus finds /metrics, as host:port (default: nowhere)"),
      row("log_format", &Config::log_format, Choice<LogFormat, kLogFormats>{},
          "text or json (default: text)"),
      reloadable(row("log_level", &Config::log_level, LogLevel{},
                     "trace, debug, info, warning, error or off (default: info)")),
      row("shutdown_grace", &Config::shutdown_grace, kDurationOrZero,
          "How long work may go on after SIGTERM or SIGINT (default: 10s)"),

      row("limits.chain_ops", &Limits::chain_ops, Count{}),
      row("limits.chain_bytes", &Limits::chain_bytes, Size{}),
      row("limits.session_ops", &Limits::session_ops, Count{}),
      row("limits.session_bytes", &Limits::session_bytes, Size{}),
      row("limits.max_sessions", &Limits::max_sessions, Count{}),
      row("limits.max_objects", &Limits::max_objects, Count{}),
      row("limits.max_chains", &Limits::max_chains, Count{}),
      row("limits.max_published", &Limits::max_published, Count{}),
      row("limits.pool_bytes", &Limits::pool_bytes, kSizeOrZero),
      row("limits.pool_idle", &Limits::pool_idle, Period{}),
      row("limits.placeholder_timeout", &Limits::placeholder_timeout, Period{}),
      row("limits.peer_timeout", &Limits::peer_timeout, Period{}),
      row("limits.stranger_timeout", &Limits::stranger_timeout, Period{}),
  };
  return kTable;
}

std::string Setting::flag() const {
  std::string flag = "--" + key;
  std::ranges::replace(flag, '_', '-');
  return flag;
}

std::string Setting::variable() const { return "OPCHAIN_" + absl::AsciiStrToUpper(key); }

}  // namespace opchain::daemon
