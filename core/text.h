// Text for people: sizes, and names that came from outside.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace opchain {

// "512 B", "64 MiB", "1.5 GiB".
std::string format_bytes(std::uint64_t bytes);

// Valid UTF-8 that is safe on a terminal and in a log line: control characters and invalid bytes
// become escapes such as \n and \x1b.
std::string printable(std::string_view text);
// The same within double quotes, with quotes and backslashes escaped, and shortened if very long.
std::string quote(std::string_view text);

}  // namespace opchain
