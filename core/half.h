// The conversions of the 16-bit floats, for loops that can't afford a call for each element.
#pragma once

#include <opchain/dtype.h>

#include <algorithm>
#include <bit>
#include <cmath>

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

  // These two have no branches, so loops of them are vectorised. A sum or a product of two T in
  // float rounds to the same 16 bits as if it were exact.
  static T encode(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    T half;
    if constexpr (std::same_as<T, BFloat16>) {
      half.bits = std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    } else {
      const float size = std::abs(value);
      const std::int32_t capped = std::min(std::bit_cast<std::int32_t>(size), 143 << 23);
      // Adding a half leaves exactly the places that a subnormal has.
      const std::int32_t subnormal =
          std::bit_cast<std::int32_t>(size + 0.5F) - std::bit_cast<std::int32_t>(0.5F);
      const std::int32_t normal = (capped - kRebias + 0xfff + ((capped >> 13) & 1)) >> 13;
      const std::int32_t finite = capped < kLeastNormal ? subnormal : normal;
      half.bits = (std::isnan(value) ? 0x7e00 : finite) | ((bits >> 16) & 0x8000);
    }
    return half;
  }

  static float decode(T half) {
    if constexpr (std::same_as<T, BFloat16>)
      return std::bit_cast<float>(std::uint32_t{half.bits} << 16);
    const std::int32_t size = (half.bits & 0x7fff) << 13;
    const float subnormal =
        std::bit_cast<float>(size + kLeastNormal) - std::bit_cast<float>(kLeastNormal);
    const std::int32_t normal = size + (size >= 0x7c00 << 13 ? 2 * kRebias : kRebias);
    const std::int32_t bits = size < 0x400 << 13 ? std::bit_cast<std::int32_t>(subnormal) : normal;
    return std::bit_cast<float>(bits | ((half.bits & 0x8000U) << 16));
  }

 private:
  static constexpr int kFractionBits = std::same_as<T, Float16> ? 10 : 7;
  static constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  static constexpr unsigned kOne = 1U << kFractionBits;
  static constexpr unsigned kInfinity = 0x8000 - kOne;
  // The exponent fields of a float and a Float16 differ by this, and have their least normal here.
  static constexpr std::int32_t kRebias = 112 << 23;
  static constexpr std::int32_t kLeastNormal = 113 << 23;

  // The bits of that power of two as a double.
  static constexpr std::uint64_t power(int exponent) {
    return static_cast<std::uint64_t>(exponent + 1023) << 52;
  }
};

}  // namespace opchain
