#include "core/system/environment.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <mutex>

#include "core/system/secrets.h"

namespace opchain {
namespace {

// So that an error points at a variable which its reader may have forgotten.
Status blame(std::string_view variable, const Status& error) {
  return failure(error.code(), "{}: {}", variable, error.message());
}

Result<std::vector<Address>> parse_addresses(const std::vector<std::string>& texts) {
  std::vector<Address> addresses;
  for (const std::string& text : texts) {
    Result<Address> address = parse_address(text);
    if (!address.ok()) return address.status();
    addresses.push_back(std::move(*address));
  }
  return addresses;
}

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
    if (std::ranges::count(entries, name_of(*old), name_of) == 0) version.all.push_back(*old);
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
  if (std::ranges::count(*workers, default_address()) > 0) {
    OPCHAIN_RETURN_IF_FAILED(secure_default_address());
  }
  return workers;
}

Result<std::string> resolve_token(const std::filesystem::path& given_file) {
  if (!given_file.empty()) return read_token_file(given_file);
  const std::string file = environment_variable("OPCHAIN_TOKEN_FILE");
  if (file.empty()) return std::string();
  Result<std::string> token = read_token_file(file);
  return token.ok() ? token : blame("OPCHAIN_TOKEN_FILE", token.status());
}

std::vector<std::string> split_list(const std::string& text) {
  std::vector<std::string> items = absl::StrSplit(text, ',', absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

}  // namespace opchain
