// Text for people and from them: sizes, durations, and names that came from outside.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/status.h"

namespace opchain {

// "512 B", "64 MiB", "1.5 GiB".
std::string format_bytes(std::uint64_t bytes);
// "4096", "2GiB", "1.5 GB", "512Mi". Refuses "512m", which tools read in three different ways.
// The error quotes the text and names the fault.
Result<std::uint64_t> parse_bytes(std::string_view text);

// Exact, in the largest unit that divides it: "1500ms", "30s", "2h".
std::string format_duration(std::chrono::milliseconds duration);
// "500ms", "1.5 s", "10m", "2h", "1d"; only zero needs no unit. At most a century, so the result
// can be added to any clock's time.
Result<std::chrono::milliseconds> parse_duration(std::string_view text);

// Strict, as Protobuf and JSON are: no overlong forms and no surrogates.
bool is_utf8(std::string_view text);

// Valid UTF-8 that is safe on a terminal and in a log line: control characters and invalid bytes
// become escapes such as \n and \x1b.
std::string printable(std::string_view text);
// The same within double quotes, with quotes and backslashes escaped, and shortened if very long.
std::string quote(std::string_view text);

}  // namespace opchain
