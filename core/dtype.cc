#include <opchain/dtype.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace opchain {
namespace {

// A 16-bit binary float with so many fraction bits. Rounding straight from double avoids the
// double rounding that a detour through float would bring.
template <int kFractionBits>
struct Half {
  static constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  static constexpr unsigned kSign = 0x8000;
  static constexpr unsigned kOne = 1U << kFractionBits;
  static constexpr unsigned kInfinity = kSign - kOne;

  static std::uint16_t encode(double value) {
    const unsigned sign = std::signbit(value) ? kSign : 0;
    if (std::isnan(value)) return static_cast<std::uint16_t>(sign | kInfinity | (kOne >> 1));
    const int exponent = std::max(std::ilogb(value), 1 - kBias);
    if (exponent > kBias) return static_cast<std::uint16_t>(sign | kInfinity);
    // The significand's leading bit adds 1 to the exponent field, and so does a rounding carry.
    const auto significand = static_cast<unsigned>(
        std::nearbyint(std::ldexp(std::abs(value), kFractionBits - exponent)));
    return static_cast<std::uint16_t>(sign | (((exponent + kBias - 1) * kOne) + significand));
  }

  static float decode(unsigned bits) {
    const unsigned magnitude = bits & ~kSign;
    const auto field = static_cast<int>(magnitude / kOne);
    float value = std::numeric_limits<float>::quiet_NaN();
    if (magnitude == kInfinity) {
      value = std::numeric_limits<float>::infinity();
    } else if (magnitude < kInfinity) {
      const unsigned significand = (magnitude % kOne) + (field == 0 ? 0 : kOne);
      value =
          std::ldexp(static_cast<float>(significand), std::max(field, 1) - kBias - kFractionBits);
    }
    return (bits & kSign) != 0 ? -value : value;
  }
};

}  // namespace

std::string_view to_string(DType dtype) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16",
       "bfloat16", "float32", "float64"});
  return kNames.at(static_cast<std::size_t>(dtype) - 1);
}

Float16::Float16(double value) : bits(Half<10>::encode(value)) {}
Float16::operator float() const { return Half<10>::decode(bits); }

BFloat16::BFloat16(double value) : bits(Half<7>::encode(value)) {}
BFloat16::operator float() const { return Half<7>::decode(bits); }

}  // namespace opchain
