// The conversions of the 16-bit floats, for loops that can't afford a call for each element.
#pragma once

#include <opchain/dtype.h>

#include <bit>

namespace opchain {

template <class T>
  requires std::same_as<T, Float16> || std::same_as<T, BFloat16>
class Half {
 public:
  // Straight from double, since a detour through float would round twice.
  static T encode(double value) {
    constexpr int kDropped = 52 - kFractionBits;
    const auto bits = std::bit_cast<std::uint64_t>(value);
    const std::uint64_t magnitude = bits << 1 >> 1;
    std::uint64_t own = kInfinity;
    if (magnitude < power(1 - kBias)) {
      // A double of this size has no finer bits than a subnormal number, so the sum rounds to one.
      constexpr std::uint64_t kRounder = power(1 - kBias + kDropped);
      own = std::bit_cast<std::uint64_t>(std::bit_cast<double>(magnitude) +
                                         std::bit_cast<double>(kRounder)) -
            kRounder;
    } else if (magnitude < power(kBias + 1)) {
      const std::uint64_t bias =
          (std::uint64_t{1} << (kDropped - 1)) - 1 + ((bits >> kDropped) & 1);
      own = (magnitude + bias - power(-kBias)) >> kDropped;
    } else if (magnitude > power(1024)) {
      own |= kOne / 2;
    }
    T half;
    half.bits = static_cast<std::uint16_t>(own | (bits >> 63 << 15));
    return half;
  }

  static float decode(T half) {
    const std::uint32_t bits = half.bits;
    if constexpr (std::same_as<T, BFloat16>) return std::bit_cast<float>(bits << 16);
    const std::uint32_t moved = (bits >> 15 << 31) | ((bits & 0x7fff) << 13);
    if ((bits & kInfinity) == kInfinity) return std::bit_cast<float>(moved | 0x7f80'0000);
    return std::bit_cast<float>(moved) * 0x1p112F;
  }

 private:
  static constexpr int kFractionBits = std::same_as<T, Float16> ? 10 : 7;
  static constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  static constexpr unsigned kOne = 1U << kFractionBits;
  static constexpr unsigned kInfinity = 0x8000 - kOne;

  // The bits of that power of two as a double.
  static constexpr std::uint64_t power(int exponent) {
    return static_cast<std::uint64_t>(exponent + 1023) << 52;
  }
};

}  // namespace opchain
