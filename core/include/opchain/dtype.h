// Element types, and their C++ counterparts.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace opchain {

// The values are those of the wire protocol.
enum class DType : std::uint8_t {
  kBool = 1,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

// NumPy's name, such as "float32".
std::string_view to_string(DType dtype);

constexpr std::size_t item_size(DType dtype) {
  constexpr std::uint8_t kSizes[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<std::size_t>(dtype)];
}

// The 16-bit floats, for storage. Construction rounds to the nearest value, ties to even.
struct Float16 {
  Float16() = default;
  explicit Float16(double value);
  explicit operator float() const;
  std::uint16_t bits = 0;
};

struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(double value);
  explicit operator float() const;
  std::uint16_t bits = 0;
};

// A C++ type that has a dtype.
template <class T>
concept Element = (std::integral<T> && sizeof(T) <= 8) || std::same_as<T, float> ||
                  std::same_as<T, double> || std::same_as<T, Float16> || std::same_as<T, BFloat16>;

template <Element T>
constexpr DType dtype_of() {
  using enum DType;
  if constexpr (std::same_as<T, bool>) {
    return kBool;
  } else if constexpr (std::signed_integral<T>) {
    return sizeof(T) == 1 ? kInt8 : sizeof(T) == 2 ? kInt16 : sizeof(T) == 4 ? kInt32 : kInt64;
  } else if constexpr (std::unsigned_integral<T>) {
    return sizeof(T) == 1 ? kUInt8 : sizeof(T) == 2 ? kUInt16 : sizeof(T) == 4 ? kUInt32 : kUInt64;
  } else if constexpr (std::floating_point<T>) {
    return sizeof(T) == 4 ? kFloat32 : kFloat64;
  } else {
    return std::same_as<T, Float16> ? kFloat16 : kBFloat16;
  }
}

}  // namespace opchain
