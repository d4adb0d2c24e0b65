#include "core/system/secrets.h"

#include <absl/strings/ascii.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/system/small_file.h"
#include "core/text.h"

namespace opchain {
namespace {

constexpr std::size_t kMinTokenBytes = 16;
constexpr std::size_t kMaxTokenBytes = 1024;
constexpr std::size_t kMaxTokenNameBytes = 64;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

}  // namespace

Result<std::string> read_token_file(const std::filesystem::path& path) {
  Result<std::string> token = read_small_file(path, 4 * kMaxTokenBytes);
  if (!token.ok()) return token;
  if (token->starts_with(kByteOrderMark)) token->erase(0, kByteOrderMark.size());
  absl::StripAsciiWhitespace(&*token);

  if (const Status fault = check_token(*token); !fault.ok()) {
    return failure(ErrorCode::kBadFile, "the token in {}: {}", quote(path.native()),
                   fault.message());
  }
  return token;
}

Status check_token(std::string_view token) {
  const auto unusable = [](std::string_view rule) {
    return invalid("it must {}; `openssl rand -hex 16` makes one", rule);
  };
  if (!std::ranges::all_of(token, absl::ascii_isprint)) {
    return unusable("be a single line of printable ASCII");
  }
  if (token.size() < kMinTokenBytes || token.size() > kMaxTokenBytes) {
    return unusable(fmt::format("have {} to {} characters", kMinTokenBytes, kMaxTokenBytes));
  }
  return {};
}

Status check_token_name(std::string_view name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '@' || c == '-';
  };
  if (name.empty() || name.size() > kMaxTokenNameBytes || !std::ranges::all_of(name, allowed)) {
    return invalid("a token's name has 1 to {} of A-Z, a-z, 0-9 and _.@-", kMaxTokenNameBytes);
  }
  if (name == kLocalCaller || name == kDefaultCaller) {
    return invalid("the name {} is the worker's own; choose another", name);
  }
  return {};
}

std::string random_secret() {
  return fmt::format("{:016x}{:016x}", random_number(), random_number());
}

std::uint64_t random_number() {
  std::uint64_t number = 0;
  check_invariant(::getentropy(&number, sizeof number) == 0, "the system gives random bytes");
  return number;
}

bool same_secret(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::string ticket_proof(std::string_view session_key, std::uint64_t id) {
  const std::string key(session_key);  // OpenSSL refuses the null data of an empty view.
  const std::string message = std::to_string(id);
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest;
  unsigned size = 0;
  const unsigned char* done = HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                                   reinterpret_cast<const unsigned char*>(message.data()),
                                   message.size(), digest.data(), &size);
  check_invariant(done != nullptr, "OpenSSL has HMAC-SHA256");
  return {digest.begin(), digest.begin() + size};
}

}  // namespace opchain
