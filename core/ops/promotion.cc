#include "core/ops/promotion.h"

#include <cstring>
#include <utility>

#include "core/dispatch.h"

namespace opchain {

DType promote(DType a, DType b) {
  using enum DType;
  // The enumeration runs from bool through signed and unsigned to floats, each by width.
  if (a > b) std::swap(a, b);
  if (a == b || a == kBool) return b;
  if (kind_of(b) == Kind::kReal) {
    if (kind_of(a) == Kind::kReal) return is_half(b) ? kFloat32 : b;
    return item_size(float_for(a)) > item_size(b) ? float_for(a) : b;
  }
  if (is_signed(a) == is_signed(b)) return b;
  if (item_size(a) > item_size(b)) return a;
  if (b == kUInt64) return kFloat64;
  return b == kUInt8 ? kInt16 : b == kUInt16 ? kInt32 : kInt64;
}

bool fits(const Scalar& scalar, DType dtype) {
  if (kind_of(scalar) != Kind::kInteger || kind_of(dtype) != Kind::kInteger) return true;
  const std::uint64_t max = ~std::uint64_t{0} >> (64 - (8 * item_size(dtype)) + is_signed(dtype));
  const auto* value = std::get_if<std::int64_t>(&scalar.value());
  if (value == nullptr) return std::get<std::uint64_t>(scalar.value()) <= max;
  if (*value >= 0) return std::cmp_less_equal(*value, max);
  return is_signed(dtype) && std::cmp_less_equal(-(*value + 1), max);
}

Status check_fits(const Scalar& scalar, DType dtype) {
  if (fits(scalar, dtype)) return {};
  return invalid(Cause::kOverflow, "{} is out of range for {}", to_string(scalar),
                 to_string(dtype));
}

DType dtype_of(const Scalar& scalar) {
  return fits(scalar, DType::kInt64) ? default_dtype(kind_of(scalar)) : DType::kUInt64;
}

void store_scalar(const Scalar& scalar, DType dtype, std::byte* out) {
  dispatch(dtype, [&]<class T>(std::type_identity<T>) {
    const T value = convert<T>(scalar);
    std::memcpy(out, &value, sizeof value);
  });
}

std::string to_string(const Scalar& scalar) {
  std::string text =
      std::visit([](auto value) { return fmt::format("{}", value); }, scalar.value());
  const bool looks_whole = text.find_first_not_of("-0123456789") == std::string::npos;
  if (kind_of(scalar) == Kind::kReal && looks_whole) text += ".0";
  return text;
}

}  // namespace opchain
