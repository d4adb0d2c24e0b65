// How dtypes and scalars combine: the Array API's table, completed with NumPy's.
#pragma once

#include <opchain/dtype.h>
#include <opchain/scalar.h>

#include <cmath>
#include <limits>
#include <string>

#include "core/ops/registry.h"

namespace opchain {

// In rising order: a scalar changes a tensor's dtype only if it is of a higher kind.
enum class Kind : std::uint8_t { kBool, kInteger, kReal };

constexpr Kind kind_of(DType dtype) {
  if (dtype == DType::kBool) return Kind::kBool;
  return dtype < DType::kFloat16 ? Kind::kInteger : Kind::kReal;
}

inline Kind kind_of(const Scalar& scalar) {
  if (std::holds_alternative<bool>(scalar.value())) return Kind::kBool;
  return std::holds_alternative<double>(scalar.value()) ? Kind::kReal : Kind::kInteger;
}

constexpr bool is_signed(DType dtype) { return dtype >= DType::kInt8 && dtype <= DType::kInt64; }
constexpr bool is_unsigned(DType dtype) {
  return dtype >= DType::kUInt8 && dtype <= DType::kUInt64;
}
constexpr bool is_half(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

constexpr DType default_dtype(Kind kind) {
  if (kind == Kind::kBool) return DType::kBool;
  return kind == Kind::kInteger ? DType::kInt64 : DType::kFloat64;
}

// The narrowest float that holds every value of `dtype`, or float64 if none does.
constexpr DType float_for(DType dtype) {
  if (kind_of(dtype) == Kind::kReal) return dtype;
  if (item_size(dtype) == 1) return DType::kFloat16;
  return item_size(dtype) == 2 ? DType::kFloat32 : DType::kFloat64;
}

// What a sum or a product of `dtype` is by default.
constexpr DType sum_dtype(DType dtype) {
  if (kind_of(dtype) == Kind::kReal) return dtype;
  return is_unsigned(dtype) ? DType::kUInt64 : DType::kInt64;
}

DType promote(DType a, DType b);

// Promotes any number of dtypes, in any order. promote() alone isn't associative: int8 and uint8
// make int16, which float16 doesn't hold although it holds both.
class Promotion {
 public:
  void add(DType dtype) {
    if (kind_of(dtype) == Kind::kReal) {
      join(real_, dtype);
    } else {
      join(integer_, dtype);
      if (item_size(dtype) > item_size(widest_integer_)) widest_integer_ = dtype;
    }
  }

  // Bool if nothing was added.
  DType result() const {
    if (real_ == DType::kBool) return integer_;
    return widest_integer_ == DType::kBool ? real_ : promote(real_, widest_integer_);
  }

 private:
  static void join(DType& all, DType dtype) {
    all = all == DType::kBool || all == dtype ? dtype : promote(all, dtype);
  }

  DType real_ = DType::kBool;
  DType integer_ = DType::kBool;
  DType widest_integer_ = DType::kBool;  // Of those wider than a byte, which any float holds.
};

// False only for an integer outside the range of an integer dtype.
bool fits(const Scalar& scalar, DType dtype);
Status check_fits(const Scalar& scalar, DType dtype);

// The dtype in which a pointwise op takes its operand at `position`. That is `compute`, except for
// a condition, and for a uint64 that is compared with an int64. `own` is the operand's dtype.
constexpr DType operand_dtype(const OpDef& op, std::size_t position, DType own, DType compute) {
  if (op.typing == Typing::kSelect && position == 0) return DType::kBool;
  const bool mixed = op.typing == Typing::kCompare && compute == DType::kInt64;
  return mixed && own == DType::kUInt64 ? own : compute;
}

// The default dtype of the scalar's kind, or uint64 if only that holds it.
DType dtype_of(const Scalar& scalar);

// What astype does to a number: integers wrap, and floats saturate with NaN as 0.
template <Element To, class From>
To convert(From value) {
  if constexpr (std::same_as<To, bool>) {
    return value != 0;
  } else if constexpr (std::integral<To> && std::floating_point<From>) {
    using Range = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Range::min())) return Range::min();
    return value >= static_cast<From>(Range::max()) ? Range::max() : static_cast<To>(value);
  } else if constexpr (std::is_arithmetic_v<To>) {
    return static_cast<To>(value);
  } else {
    return To(static_cast<double>(value));
  }
}

template <Element To>
To convert(const Scalar& scalar) {
  return std::visit([](auto value) { return convert<To>(value); }, scalar.value());
}

// Writes the scalar as one element of `dtype`.
void store_scalar(const Scalar& scalar, DType dtype, std::byte* out);

// As Python prints it, but with "true" and "false".
std::string to_string(const Scalar& scalar);

}  // namespace opchain
