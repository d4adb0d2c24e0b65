// What a client or a tool uses when it is given no address, token or credentials.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/status.h"
#include "core/system/address.h"
#include "core/system/tls_files.h"

namespace opchain {

// Empty if unset: the two mean the same everywhere in opchain.
std::string environment_variable(const std::string& name);

// Sets each NAME=value, and unsets each NAME alone. Unlike setenv(), it is safe while other threads
// read variables, as it frees nothing.
void amend_environment(const std::vector<std::string>& entries);

// Those given, or else the comma-separated OPCHAIN_WORKERS, or else default_address(), which is
// then safe to dial. Never empty. An all:NAME[:PORT] is looked up, and gives NAME's IPv4 addresses,
// or else its IPv6 ones, in ascending order; if it has none, the error is kWorkerLost.
Result<std::vector<Address>> resolve_workers(const std::vector<std::string>& given);

// What a client shows on TCP. Either part may be missing.
struct Identity {
  std::string token;
  std::optional<TlsFiles> tls;
};

// TLS comes from the folder `credentials`, or else OPCHAIN_CREDENTIALS. The token is the first of:
// `token_file`, the one in `credentials`, OPCHAIN_TOKEN_FILE, the one in OPCHAIN_CREDENTIALS.
Result<Identity> resolve_identity(const std::filesystem::path& token_file,
                                  const std::filesystem::path& credentials);

// The items of "a, b,c,", without white space and without empty ones.
std::vector<std::string> split_list(const std::string& text);

}  // namespace opchain
