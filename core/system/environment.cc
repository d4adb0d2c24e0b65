#include "core/system/environment.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cstdlib>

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
