#include "core/system/environment.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <ranges>

#include "core/system/secrets.h"
#include "core/system/socket_address.h"
#include "core/text.h"

namespace opchain {
namespace {

// So that an error points at a variable which its reader may have forgotten.
Status blame(std::string_view variable, const Status& error) {
  return failure(error.code(), "{}: {}", variable, error.message());
}

// One family only, since a host that has both would otherwise count as two workers.
Result<std::vector<Address>> look_up_all(const Address& all) {
  const Result<std::vector<SocketAddress>> found = look_up(all);
  if (!found.ok()) {
    return failure(ErrorCode::kWorkerLost, "found no workers under the name {}: {}",
                   quote(all.host), found.status().message());
  }

  // A socket address is big-endian, so its bytes sort as its number does.
  std::map<std::string_view, Address> v4;
  std::map<std::string_view, Address> v6;
  for (const auto& [storage, size, numeric] : *found) {
    const std::string_view bytes(reinterpret_cast<const char*>(&storage), size);
    (storage.ss_family == AF_INET ? v4 : v6)[bytes] = {"", numeric.host, all.port, all.name};
  }
  return std::ranges::to<std::vector>(std::views::values(v4.empty() ? v6 : v4));
}

Result<std::vector<Address>> parse_addresses(const std::vector<std::string>& texts) {
  std::vector<Address> addresses;
  for (const std::string& text : texts) {
    const bool all = names_all_workers(text);
    const Result<Address> address = all ? parse_all_workers(text) : parse_address(text);
    if (!address.ok()) return address.status();
    const Result<std::vector<Address>> found = all ? look_up_all(*address) : std::vector{*address};
    if (!found.ok()) return found.status();
    addresses.append_range(*found);
  }
  return addresses;
}

// A path, and the variable that it came from, if any.
struct Source {
  static Source from(const char* variable) { return {environment_variable(variable), variable}; }

  Status blamed(const Status& error) const {
    return variable.empty() ? error : blame(variable, error);
  }

  // No path if this folder has none. A token that is there but unreadable is an error later on.
  Source token() const {
    std::error_code ignored;
    const std::filesystem::path file = path / kTokenFile;
    const bool absent = path.empty() || symlink_status(file, ignored).type() ==
                                            std::filesystem::file_type::not_found;
    return {absent ? "" : file, variable};
  }

  std::filesystem::path path;
  std::string_view variable = {};
};

}  // namespace

std::string environment_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? "" : value;
}

void amend_environment(const std::vector<std::string>& entries) {
  struct Version {
    std::vector<std::string> entries;
    std::vector<char*> all = {};
  };
  // They last through the process's exit.
  static auto& versions = *new std::deque<Version>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);

  Version& version = versions.emplace_back(Version{entries});
  const auto name_of = [](std::string_view entry) { return entry.substr(0, entry.find('=')); };
  for (char** old = environ; old != nullptr && *old != nullptr; ++old) {
    if (!std::ranges::contains(entries, name_of(*old), name_of)) version.all.push_back(*old);
  }
  for (std::string& entry : version.entries) {
    if (name_of(entry) != entry) version.all.push_back(entry.data());
  }
  version.all.push_back(nullptr);
  std::atomic_ref(environ).store(version.all.data());
}

Result<std::vector<Address>> resolve_workers(const std::vector<std::string>& given) {
  const auto texts = given.empty() ? split_list(environment_variable("OPCHAIN_WORKERS")) : given;
  Result<std::vector<Address>> workers = parse_addresses(texts);
  if (!workers.ok()) return given.empty() ? blame("OPCHAIN_WORKERS", workers.status()) : workers;
  if (workers->empty()) workers->push_back(default_address());
  if (std::ranges::contains(*workers, default_address())) {
    OPCHAIN_RETURN_IF_FAILED(secure_default_address());
  }
  return workers;
}

Result<Identity> resolve_identity(const std::filesystem::path& token_file,
                                  const std::filesystem::path& credentials) {
  Identity identity;
  const Source given{credentials};
  const Source folder = credentials.empty() ? Source::from("OPCHAIN_CREDENTIALS") : given;
  if (!folder.path.empty()) {
    Result<TlsFiles> files = read_tls_files(folder.path, TlsRole::kClient);
    if (!files.ok()) return folder.blamed(files.status());
    identity.tls = std::move(*files);
  }
  for (const Source& source :
       {Source{token_file}, given.token(), Source::from("OPCHAIN_TOKEN_FILE"), folder.token()}) {
    if (source.path.empty()) continue;
    Result<std::string> token = read_token_file(source.path);
    if (!token.ok()) return source.blamed(token.status());
    identity.token = std::move(*token);
    break;
  }
  return identity;
}

std::vector<std::string> split_list(const std::string& text) {
  std::vector<std::string> items = absl::StrSplit(text, ',', absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

}  // namespace opchain
