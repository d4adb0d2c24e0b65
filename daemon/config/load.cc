#include "daemon/config/load.h"

#include <unistd.h>

#include <algorithm>

#include "core/system/environment.h"
#include "core/system/resources.h"
#include "core/system/secrets.h"
#include "core/text.h"
#include "daemon/config/endpoints.h"
#include "daemon/config/spelling.h"
#include "daemon/config/yaml_file.h"

namespace opchain::daemon {
namespace {

constexpr std::string_view kPrefix = "OPCHAIN_";
constexpr char kConfigVariable[] = "OPCHAIN_CONFIG";

std::vector<Assignment> read_variables() {
  std::vector<Assignment> assignments;
  for (const Setting& setting : settings()) {
    const std::string text = environment_variable(setting.variable());
    if (setting.only_in_file() || text.empty()) continue;
    const bool list = setting.form == Setting::Form::kList;
    assignments.push_back(
        {&setting, list ? split_list(text) : std::vector{text}, setting.variable()});
  }
  return assignments;
}

// Not errors: clients have variables of their own, and Kubernetes invents some for each service.
std::vector<std::string> warn_of_misspelt_variables() {
  std::vector<std::string> known = {std::string(kConfigVariable).substr(kPrefix.size())};
  for (const Setting& setting : settings()) {
    if (!setting.only_in_file()) known.push_back(setting.variable().substr(kPrefix.size()));
  }
  std::vector<std::string> warnings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with(kPrefix)) continue;
    const std::string_view name = text.substr(0, text.find('=')).substr(kPrefix.size());
    if (const std::string meant = near_miss(name, known); !meant.empty() && meant != name) {
      warnings.push_back(
          fmt::format("ignoring {0}{1}; did you mean {0}{2}?", kPrefix, printable(name), meant));
    }
  }
  return warnings;
}

Status blame(const std::string& origin, const Status& error) {
  return failure(error.code(), "{}: {}", origin, error.message());
}

Status assign_all(const std::vector<Assignment>& assignments, LoadedConfig& loaded) {
  for (const Assignment& given : assignments) {
    const Status status = given.setting->assign(loaded.config, given);
    if (!status.ok()) return blame(given.origin, status);
    loaded.origins[given.setting->key] = given.origin;
  }
  return {};
}

std::filesystem::path default_kernel_cache() {
  const std::filesystem::path caches = environment_variable("XDG_CACHE_HOME");
  if (caches.is_absolute()) return caches / "opchain";
  const std::filesystem::path home = environment_variable("HOME");
  return home.is_absolute() ? home / ".cache/opchain" : "";
}

void fill_in_defaults(LoadedConfig& loaded) {
  Config& config = loaded.config;
  config.kernel_cache_is_default = !loaded.origins.contains("kernel_cache");
  if (config.kernel_cache_is_default) config.kernel_cache = default_kernel_cache();
  if (config.listen.empty()) config.listen = {default_address()};
  if (config.threads == 0) config.threads = available_cpus();
  if (config.memory_limit_bytes == 0) config.memory_limit_bytes = default_memory_limit_bytes();
}

Status read_credentials(LoadedConfig& loaded) {
  Config& config = loaded.config;
  if (!config.credentials.empty()) {
    Result<TlsFiles> tls = read_tls_files(config.credentials, TlsRole::kWorker);
    if (!tls.ok()) return blame(loaded.origins.at("credentials"), tls.status());
    config.tls = std::move(*tls);
    const std::filesystem::path beside = config.credentials / kNamedTokensFile;
    if (std::error_code ignored;
        !loaded.origins.contains("named_tokens") && std::filesystem::exists(beside, ignored)) {
      config.named_tokens = beside;
      loaded.origins["named_tokens"] = loaded.origins.at("credentials");
    }
  } else if (config.mutual_tls) {
    return invalid("{}: it needs credentials, the folder with the certificates",
                   loaded.origins.at("mutual_tls"));
  }
  if (!config.named_tokens.empty()) {
    Result<std::vector<Token>> tokens = read_named_tokens(config.named_tokens);
    if (!tokens.ok()) return blame(loaded.origins.at("named_tokens"), tokens.status());
    config.tokens = std::move(*tokens);
  }
  if (!config.token_file.empty()) {
    Result<std::string> secret = read_token_file(config.token_file);
    if (!secret.ok()) return blame(loaded.origins.at("token_file"), secret.status());
    if (const auto twin = std::ranges::find(config.tokens, *secret, &Token::secret);
        twin != config.tokens.end()) {
      return invalid("{}: its token is already that of {}", loaded.origins.at("token_file"),
                     twin->name);
    }
    config.tokens.push_back({kDefaultCaller, Role::kAdmin, std::move(*secret)});
  }
  return {};
}

// What depends on the machine is checked only for the values in force.
Status check_against_machine(const LoadedConfig& loaded) {
  const Config& config = loaded.config;
  if (std::error_code error;
      !config.data_dir.empty() && !std::filesystem::is_directory(config.data_dir, error)) {
    return invalid("{}: {} is not a folder{}", loaded.origins.at("data_dir"),
                   quote(config.data_dir.native()), error ? ": " + error.message() : "");
  }
  for (const Address& listener : config.listen) {
    if (listener.is_unix()) continue;
    const Status status = permitted_endpoints(listener, config).status();
    if (!status.ok()) return blame(loaded.origins.at("listen"), status);
  }
  if (config.metrics) {
    const Status status = permitted_endpoints(*config.metrics, config).status();
    if (!status.ok()) return blame(loaded.origins.at("metrics"), status);
  }
  return {};
}

}  // namespace

Result<LoadedConfig> reload_config(const CommandLine& line) {
  LoadedConfig loaded;
  const bool by_flag = !line.config_file.empty();
  const std::string file =
      by_flag ? line.config_file.native() : environment_variable(kConfigVariable);
  if (!file.empty()) {
    const Result<std::vector<Assignment>> from_file = read_yaml_file(file);
    if (!from_file.ok()) {
      return by_flag ? from_file.status() : blame(kConfigVariable, from_file.status());
    }
    OPCHAIN_RETURN_IF_FAILED(assign_all(*from_file, loaded));
  }
  OPCHAIN_RETURN_IF_FAILED(assign_all(read_variables(), loaded));
  OPCHAIN_RETURN_IF_FAILED(assign_all(line.assignments, loaded));
  loaded.config.parent_fd = line.parent_fd;
  loaded.config.warnings = warn_of_misspelt_variables();

  fill_in_defaults(loaded);
  OPCHAIN_RETURN_IF_FAILED(read_credentials(loaded));
  return loaded;
}

Result<LoadedConfig> load_config(const CommandLine& line) {
  Result<LoadedConfig> loaded = reload_config(line);
  if (loaded.ok()) OPCHAIN_RETURN_IF_FAILED(check_against_machine(*loaded));
  return loaded;
}

std::string describe(const LoadedConfig& loaded) {
  std::string text;
  std::string section;
  for (const Setting& setting : settings()) {
    std::string key = setting.key;
    if (const std::size_t dot = key.find('.'); dot != std::string::npos) {
      if (section != key.substr(0, dot)) text += (section = key.substr(0, dot)) + ":\n";
      key.replace(0, dot + 1, "  ");
    }
    const std::string value = setting.show(loaded.config);
    const std::string line = value.empty() ? "# " + key + ":" : fmt::format("{}: {}", key, value);
    const auto origin = loaded.origins.find(setting.key);
    text += origin == loaded.origins.end() ? line + "\n"
                                           : fmt::format("{:<40}  # {}\n", line, origin->second);
  }
  return text;
}

}  // namespace opchain::daemon
