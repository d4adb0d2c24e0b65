#include <catch2/catch.hpp>

#include "core/limits.h"
#include "daemon/config/tokens.h"
#include "tests/support/scratch.h"
#include "tests/unit/system/results.h"

namespace opchain::testing {
namespace {

using Catch::Contains;
using daemon::Role;
using daemon::Token;

Result<std::vector<Token>> read(const std::string& yaml) {
  return daemon::read_named_tokens(Scratch().write("tokens.yaml", yaml));
}

TEST_CASE("a named token is a client without a quota unless it says otherwise") {
  // YAML would take the first token for a number.
  const std::vector<Token> tokens = value_of(
      read("\xef\xbb\xbf# team\r\nann@lab:\r\n  token: 0012345678901234e5\r\n\r\n"
           "ops: {role: Admin, quota: 2 GB, token: [a-secret-number-1, ' a-secret-number-2 ']}"));
  REQUIRE(tokens.size() == 3);
  CHECK(tokens[0].name == "ann@lab");
  CHECK(tokens[0].secret == "0012345678901234e5");
  CHECK(tokens[0].role == Role::kClient);
  CHECK(tokens[0].quota_bytes == SIZE_MAX);
  CHECK(tokens[2].name == "ops");
  CHECK(tokens[2].secret == "a-secret-number-2");
  CHECK(tokens[2].role == Role::kAdmin);
  CHECK(tokens[2].quota_bytes == 2'000'000'000);
}

TEST_CASE("a mistake among the tokens names its line and key, and no secret") {
  const std::pair<const char*, const char*> cases[] = {
      {"a-secret-number-1", ":1: expected lines of the form"},
      {"a: a-secret-number-1", ":1: a name is followed by indented lines"},
      {"a:\n  role: admin", ":1: a: it has no token"},
      {"a-secret-number-1:\n  role: admin", ":1: an entry: it has no token"},
      {"a:\n  token:", ":2: a: token: it has no value"},
      {"a:\n  token: secret", ":2: a: token: it must have 16 to 1024 characters"},
      {"a:\n  tokn: a-secret-number-1", ":2: a: \"tokn\" is not a key; did you mean token?"},
      {"a:\n  a-secret-number-1: admin", ":2: a: the keys are token, role and quota"},
      {"a:\n  role: a-secret-number-1", ":2: a: role: it must be client or admin"},
      {"a:\n  quota: a-secret-number-1", ":2: a: quota: it must be a size"},
      {"a:\n  quota: 0", ":2: a: quota: it must be more than 0"},
      {"a b: {token: a-secret-number-1}", ":1: a token's name has"},
      {"local: {token: a-secret-number-1}", ":1: the name local is the worker's own"},
      {"a: {token: a-secret-number-1}\na: {}", ":2: a is already set on line 1"},
      {"a: {token: a-secret-number-1}\nb: {token: a-secret-number-1}", "already that of a"},
      {"a:\n  token: *a-secret-number-1", ":2: not valid YAML"}};
  for (const auto& [yaml, expected] : cases) {
    CHECK_THAT(error_of(read(yaml)),
               Contains("tokens.yaml") && Contains(expected) && !Contains("secret"));
  }
}

TEST_CASE("tokens past the limit are refused") {
  std::string yaml;
  for (std::size_t n = 0; n < Limits::kMaxTokens; ++n) {
    yaml += fmt::format("u{0}: {{token: a-secret-number-{0}}}\n", n);
  }
  CHECK(value_of(read(yaml)).size() == Limits::kMaxTokens);
  CHECK_THAT(error_of(read(yaml + "last: {token: one-secret-too-many}")), Contains("at most 4096"));
}

}  // namespace
}  // namespace opchain::testing
