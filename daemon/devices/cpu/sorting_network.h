// Sorts many short lists at once, each in its own lane of the vectors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace opchain::daemon {

inline constexpr std::size_t kNetworkColumns = 16;

// Sorts each column of a row-major table with kNetworkColumns of them.
void sort_columns(std::span<std::uint32_t> table);
void sort_columns(std::span<std::uint64_t> table);

}  // namespace opchain::daemon
