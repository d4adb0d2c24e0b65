// "Did you mean ...?"
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace opchain::daemon {

// The name that `typed` is likely a misspelling or the beginning of, or an empty string. Case,
// dashes, underscores and a section ("limits.") don't count.
std::string near_miss(std::string_view typed, std::span<const std::string> names);

}  // namespace opchain::daemon
