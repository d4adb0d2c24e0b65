// A plain number used beside tensors.
#pragma once

#include <concepts>
#include <cstdint>
#include <variant>

namespace opchain {

// Like a Python number, a Scalar has a kind (bool, integer or real) and no width: it never widens
// a tensor of its kind, so `x + 1.0` is float32 if x is.
class Scalar {
 public:
  using Value = std::variant<bool, std::int64_t, std::uint64_t, double>;

  template <std::same_as<bool> T>
  Scalar(T value) : value_(value) {}
  template <std::signed_integral T>
  Scalar(T value) : value_(static_cast<std::int64_t>(value)) {}
  template <std::unsigned_integral T>
    requires(!std::same_as<T, bool>)
  Scalar(T value) : value_(static_cast<std::uint64_t>(value)) {}
  template <std::floating_point T>
  Scalar(T value) : value_(static_cast<double>(value)) {}

  const Value& value() const { return value_; }

 private:
  Value value_;
};

}  // namespace opchain
