#include <opchain/dtype.h>

#include <array>

#include "core/half.h"

namespace opchain {

std::string_view to_string(DType dtype) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16",
       "bfloat16", "float32", "float64"});
  return kNames.at(static_cast<std::size_t>(dtype) - 1);
}

Float16::Float16(double value) : Float16(Half<Float16>::encode(value)) {}
Float16::operator float() const { return Half<Float16>::decode(*this); }

BFloat16::BFloat16(double value) : BFloat16(Half<BFloat16>::encode(value)) {}
BFloat16::operator float() const { return Half<BFloat16>::decode(*this); }

}  // namespace opchain
