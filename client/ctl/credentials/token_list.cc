#include "client/ctl/credentials/token_list.h"

#include <yaml-cpp/yaml.h>

#include <set>

#include "core/limits.h"
#include "core/text.h"

namespace opchain::ctl {
namespace {

std::string entry_of(const User& user) {
  YAML::Emitter out;
  out << YAML::BeginMap << user.name << YAML::BeginMap;
  out << "role" << user.role << "token" << YAML::DoubleQuoted << user.token;
  if (!user.quota.empty()) out << "quota" << user.quota;
  out << YAML::EndMap << YAML::EndMap;
  return std::string(out.c_str()) + '\n';
}

// The error is just the fault.
Result<std::set<std::string>> names_in(const std::string& text) {
  try {
    const YAML::Node root = YAML::Load(text);
    if (!root.IsMap() && !root.IsNull()) return invalid("it is not a list of named tokens");
    std::set<std::string> names;
    for (const auto& entry : root) names.insert(entry.first.Scalar());
    return names;
  } catch (const YAML::Exception& error) {
    return invalid("it is not valid YAML at line {}", error.mark.line + 1);
  }
}

}  // namespace

std::string empty_token_list() {
  return "# The tokens that a worker accepts. It reads this file at its start and on SIGHUP.\n";
}

std::string with_users(std::string text, std::span<const User> users,
                       const std::filesystem::path& file) {
  const auto unusable = [&](std::string_view fault) {
    return failure(ErrorCode::kBadFile, "cannot use {}: {}", quote(file.native()), fault).error();
  };
  Result<std::set<std::string>> names = names_in(text);
  if (!names.ok()) throw unusable(names.status().message());
  for (const User& user : users) {
    if (!names->insert(user.name).second) {
      throw invalid("the user {} is in {} already; to replace its token, remove that entry first",
                    user.name, quote(file.native()))
          .error();
    }
    if (!text.empty() && !text.ends_with('\n')) text += '\n';
    text += entry_of(user);
  }
  if (names->size() > Limits::kMaxTokens || text.size() > Limits::kMaxCredentialBytes) {
    throw unusable(fmt::format("a worker takes at most {} tokens, in {}", Limits::kMaxTokens,
                               format_bytes(Limits::kMaxCredentialBytes)));
  }
  // Text after braces, an indented list or the end of the document wouldn't join the list.
  if (const auto after = names_in(text); !after.ok() || *after != *names) {
    throw unusable("to take more users, it must be one list with each name at the start of a line");
  }
  return text;
}

}  // namespace opchain::ctl
