// Tokens, session keys and tickets.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "core/status.h"

namespace opchain {

// The token in a file as people save it: 16 to 1024 printable ASCII characters on one line, without
// the white space or byte order mark around them. No error shows the contents.
Result<std::string> read_token_file(const std::filesystem::path& path);

// The rule for a token's text, and the one for the name that a worker knows it by. Neither error
// repeats the text.
Status check_token(std::string_view token);
Status check_token_name(std::string_view name);

// The names of whoever comes through a Unix socket, and of the token in `token_file`. Both are
// admins.
inline constexpr char kLocalCaller[] = "local";
inline constexpr char kDefaultCaller[] = "default";

// From the system's secure generator: 128 bits as hexadecimal digits, and 64 bits.
std::string random_secret();
std::uint64_t random_number();

// Takes no longer for a near miss than for a wild one.
bool same_secret(std::string_view a, std::string_view b);

// Ticket.proof of the wire protocol.
std::string ticket_proof(std::string_view session_key, std::uint64_t id);
// What follows the key in the proof of a BulkRequest.admission.
inline constexpr char kAdmissionKeySuffix[] = "/bulk";

}  // namespace opchain
