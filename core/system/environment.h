// What a client or a tool uses when it is given no address or token.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/status.h"
#include "core/system/address.h"

namespace opchain {

// Empty if unset: the two mean the same everywhere in opchain.
std::string environment_variable(const std::string& name);

// Sets each NAME=value, and unsets each NAME alone. Unlike setenv(), it is safe while other threads
// read variables, as it frees nothing.
void amend_environment(const std::vector<std::string>& entries);

// Those given, or else the comma-separated OPCHAIN_WORKERS, or else default_address(), which is
// then safe to dial. Never empty.
Result<std::vector<Address>> resolve_workers(const std::vector<std::string>& given);

// The token in `given_file`, or else in OPCHAIN_TOKEN_FILE, or else an empty one.
Result<std::string> resolve_token(const std::filesystem::path& given_file);

// The items of "a, b,c,", without white space and without empty ones.
std::vector<std::string> split_list(const std::string& text);

}  // namespace opchain
