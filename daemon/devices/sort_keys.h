// The order of sort, argsort and searchsorted on every device. GPU kernels include this too.
#pragma once

#include <opchain/dtype.h>

#include <limits>

namespace opchain::daemon {

// Between an element's bits and an unsigned key that is in the order of the values. NaN comes after
// every number. An element that is narrower than Bits lies in the high bits, above zeros.
template <class Bits>
class Keys {
 public:
  constexpr Keys(DType dtype, bool descending)
      : sign_(dtype >= DType::kInt8 && dtype <= DType::kInt64 ? kTop : 0),
        reversal_(descending ? kAll : 0),
        infinity_(static_cast<Bits>(infinity(dtype) >> (64 - (8 * sizeof(Bits))))),
        real_(dtype >= DType::kFloat16) {}

  constexpr Bits encode(Bits bits) const {
    if (!real_) return bits ^ sign_ ^ reversal_;
    const Bits key = (bits & kTop) != 0 ? ~bits : bits | kTop;
    return ((bits & kMagnitude) > infinity_ ? kAll : key) ^ reversal_;
  }

  constexpr Bits decode(Bits key) const {
    key ^= reversal_;
    if (!real_) return key ^ sign_;
    return (key & kTop) != 0 ? key & kMagnitude : ~key;
  }

  // The same as encode(), except that the two zeros are equal.
  constexpr Bits rank(Bits bits) const { return encode(real_ && bits == kTop ? 0 : bits); }

 private:
  static constexpr Bits kAll = std::numeric_limits<Bits>::max();
  static constexpr Bits kMagnitude = kAll / 2;
  static constexpr Bits kTop = kMagnitude + 1;

  static constexpr std::uint64_t infinity(DType dtype) {
    const int exponent_bits = dtype == DType::kFloat16 ? 5 : dtype == DType::kFloat64 ? 11 : 8;
    return ((std::uint64_t{1} << exponent_bits) - 1) << (63 - exponent_bits);
  }

  Bits sign_;
  Bits reversal_;
  Bits infinity_;
  bool real_;
};

}  // namespace opchain::daemon
