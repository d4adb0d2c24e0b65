#include "daemon/config/tokens.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>

#include <algorithm>

#include "core/limits.h"
#include "core/system/secrets.h"
#include "core/text.h"
#include "daemon/config/spelling.h"
#include "daemon/config/yaml_document.h"

namespace opchain::daemon {
namespace {

// A misplaced secret could be anywhere in the file, so no error repeats what might be one.
std::string shown(const std::string& name) { return check_token(name).ok() ? "an entry" : name; }

class Reader {
 public:
  explicit Reader(const YamlDocument& document) : document_(document) {}

  Result<std::vector<Token>> read() {
    OPCHAIN_RETURN_IF_FAILED(
        document_.for_each(document_.root(), std::bind_front(&Reader::read_entry, this)));
    return std::move(tokens_);
  }

 private:
  Status read_entry(const std::string& name, const YAML::Node& fields, const std::string& place) {
    if (const Status fault = check_token_name(name); !fault.ok()) {
      return invalid("{}: {}", place, fault.message());
    }
    if (!fields.IsMap()) {
      return invalid("{}: a name is followed by indented lines, such as `token: SECRET`", place);
    }
    entry_ = {.name = name};
    secrets_.clear();
    OPCHAIN_RETURN_IF_FAILED(document_.for_each(
        fields, [this](const std::string& key, const YAML::Node& value, const std::string& line) {
          const Status fault = read_field(key, value);
          return fault.ok() ? fault
                            : invalid("{}: {}: {}", line, shown(entry_.name), fault.message());
        }));
    if (secrets_.empty()) return invalid("{}: {}: it has no token", place, shown(name));
    for (std::string& secret : secrets_) {
      if (tokens_.size() == Limits::kMaxTokens) {
        return invalid("{}: a worker takes at most {} tokens", place, Limits::kMaxTokens);
      }
      if (const auto [holder, fresh] = holders_.emplace(secret, name); !fresh) {
        return invalid("{}: {}: its token is already that of {}", place, shown(name),
                       shown(holder->second));
      }
      entry_.secret = std::move(secret);
      tokens_.push_back(entry_);
    }
    return {};
  }

  Status read_field(const std::string& key, const YAML::Node& value) {
    const std::vector<std::string> keys = {"token", "role", "quota"};
    if (!std::ranges::contains(keys, key)) {
      const std::string meant = near_miss(key, keys);
      if (meant.empty()) return invalid("the keys are token, role and quota");
      return invalid("{} is not a key; did you mean {}?", quote(key), meant);
    }
    Result<std::vector<std::string>> texts = scalars_of(value, key == "token");
    Status status = texts.status();
    if (status.ok()) {
      status = key == "token"  ? set_secrets(std::move(*texts))
               : key == "role" ? set_role(texts->front())
                               : set_quota(texts->front());
    }
    return status.ok() ? status : invalid("{}: {}", key, status.message());
  }

  Status set_secrets(std::vector<std::string> secrets) {
    secrets_ = std::move(secrets);
    for (std::string& secret : secrets_) {
      absl::StripAsciiWhitespace(&secret);
      OPCHAIN_RETURN_IF_FAILED(check_token(secret));
    }
    return {};
  }

  Status set_role(const std::string& text) {
    const std::string role = absl::AsciiStrToLower(text);
    if (role != "client" && role != "admin") return invalid("it must be client or admin");
    entry_.role = role == "admin" ? Role::kAdmin : Role::kClient;
    return {};
  }

  Status set_quota(const std::string& text) {
    const Result<std::uint64_t> bytes = parse_bytes(text);
    if (!bytes.ok()) return invalid("it must be a size, such as 16GiB or 500MB");
    if (*bytes == 0) return invalid("it must be more than 0; leave it out for no quota");
    entry_.quota_bytes = *bytes;
    return {};
  }

  const YamlDocument& document_;
  std::vector<Token> tokens_;
  // Names by secret.
  absl::flat_hash_map<std::string, std::string> holders_;
  // Of the entry that is being read.
  Token entry_;
  std::vector<std::string> secrets_;
};

}  // namespace

Result<std::vector<Token>> read_named_tokens(const std::filesystem::path& path) {
  const Result<YamlDocument> document = YamlDocument::read(path, Limits::kMaxCredentialBytes);
  if (!document.ok()) return document.status();
  return Reader(*document).read();
}

}  // namespace opchain::daemon
