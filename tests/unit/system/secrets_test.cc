#include "core/system/secrets.h"

#include <absl/strings/escaping.h>

#include <catch2/catch.hpp>

#include "tests/support/scratch.h"
#include "tests/unit/system/results.h"
#include "tests/unit/system/scoped_variable.h"

namespace opchain::testing {
namespace {

using Catch::Contains;

TEST_CASE("a token survives the ways that editors save it") {
  const Scratch scratch;
  const std::string token = "0123456789abcdef+/=";
  for (const std::string& saved :
       {token, token + "\n", token + "\r\n", "\xef\xbb\xbf" + token, "\n " + token + " \n\n"}) {
    CHECK(value_of(read_token_file(scratch.write("token", saved))) == token);
  }
}

TEST_CASE("an unusable token is refused without being shown") {
  const Scratch scratch;
  const std::string padding(16, 'x');
  const std::pair<std::string, const char*> cases[] = {
      {"", "16 to 1024"},
      {"hunter2\n", "16 to 1024"},
      {"hunter2\n" + padding, "single line"},
      {"hunter2é" + padding, "ASCII"},
      {"hunter2" + std::string(5000, 'x'), "larger than"}};
  for (const auto& [saved, fault] : cases) {
    CHECK_THAT(error_of(read_token_file(scratch.write("token", saved))),
               Contains(fault) && Contains(scratch / "token") && !Contains("hunter2"));
  }
  CHECK(read_token_file(scratch / "absent").status().code() == ErrorCode::kNotFound);
  CHECK_THAT(error_of(read_token_file(scratch.path())), Contains("directory"));
}

TEST_CASE("a given token file overrides OPCHAIN_TOKEN_FILE") {
  const Scratch scratch;
  const ScopedVariable no_folder("OPCHAIN_CREDENTIALS", "");
  const ScopedVariable unset("OPCHAIN_TOKEN_FILE", "");
  CHECK(value_of(resolve_identity({}, {})).token.empty());
  CHECK_FALSE(value_of(resolve_identity({}, {})).tls);

  const ScopedVariable set("OPCHAIN_TOKEN_FILE", scratch / "a");
  CHECK_THAT(error_of(resolve_identity({}, {})), Contains("OPCHAIN_TOKEN_FILE"));
  scratch.write("a", "from-the-variable");
  CHECK(value_of(resolve_identity({}, {})).token == "from-the-variable");
  const std::string given = scratch.write("b", "from-the-argument");
  CHECK(value_of(resolve_identity(given, {})).token == "from-the-argument");
}

TEST_CASE("a secret equals only itself") {
  const std::string secret = random_secret();
  CHECK_THAT(secret, Catch::Matches("[0-9a-f]{32}"));
  CHECK(same_secret(secret, secret));
  CHECK_FALSE(same_secret(secret, random_secret()));
  CHECK_FALSE(same_secret(secret, secret.substr(0, 31)));
  CHECK_FALSE(same_secret(secret, ""));
}

TEST_CASE("a ticket's proof is the HMAC that the protocol describes") {
  // printf 42 | openssl dgst -sha256 -hmac key
  CHECK(absl::BytesToHexString(ticket_proof("key", 42)) ==
        "f2991b7ce981d0b5adc5e6a0f31acaeb407bfc21354bbcc31a0c43eaffa83d65");
}

}  // namespace
}  // namespace opchain::testing
