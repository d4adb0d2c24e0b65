// For the few places that write JSON by hand, because they write much of it or write it as they go.
#pragma once

#include <string>
#include <string_view>

namespace opchain {

// printable(text) as a JSON string, so it is still safe on a terminal once `jq -r` has unquoted it.
std::string json_string(std::string_view text);

}  // namespace opchain
