// How a collective combines its ranks' elements.
#pragma once

#include <cstdint>
#include <string_view>

namespace opchain {

// The values are those of the wire protocol. Integers wrap, and a NaN wins a minimum or a maximum.
// For bools, a sum or a maximum is whether any is true, and a product or a minimum whether all are.
enum class Reduction : std::uint8_t {
  kSum,
  kProduct,
  kMin,
  kMax,
  kMean,
  // Bitwise, for integers and bools.
  kAnd,
  kOr,
  kXor,
};

// "sum", "prod", "min", "max", "mean", "and", "or" or "xor".
std::string_view to_string(Reduction reduction);

}  // namespace opchain
