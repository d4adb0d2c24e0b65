#include "opchain/random.h"

#include <cmath>
#include <numbers>

#include "client/src/ops/compose.h"

namespace opchain::random {

using namespace detail;

namespace {

// Set in the counters of new keys, and in no position.
constexpr std::uint64_t kKeyDomain = std::uint64_t{1} << 63;

// Set in those of the keys that a distribution makes for itself.
constexpr std::uint64_t kPrivateDomain = kKeyDomain / 2;

void check_key(std::string_view op, const Tensor& key) {
  if (key.dtype() != DType::kUInt64 || key.ndim() != 0) {
    check(op, key, invalid("a key is a uint64 of no dimensions"));
  }
}

void check_real(std::string_view op, const Tensor& key, DType dtype) {
  if (kind_of(dtype) == Kind::kReal) return;
  check(op, key, invalid(Cause::kDType, "makes floats, not {}", to_string(dtype)));
}

int significand_bits(DType dtype) {
  if (is_half(dtype)) return dtype == DType::kFloat16 ? 11 : 8;
  return dtype == DType::kFloat32 ? 24 : 53;
}

}  // namespace

Tensor key(std::uint64_t seed, const Device& device) {
  return full({}, seed, DType::kUInt64, device);
}

Tensor fold_in(const Tensor& key, Operand data) {
  check_key("fold_in", key);
  const Tensor* const tensor = Access::tensor(data);
  if ((tensor != nullptr ? kind_of(tensor->dtype()) : kind_of(Access::scalar(data))) ==
      Kind::kReal) {
    check("fold_in", key, invalid(Cause::kDType, "the data must be integers"));
  }
  if (tensor != nullptr) return call("threefry", {key, astype(data, DType::kUInt64) | kKeyDomain});
  return call("threefry", {key, convert<std::uint64_t>(Access::scalar(data)) | kKeyDomain});
}

Tensor split(const Tensor& key, std::int64_t count) {
  if (count < 0) check("split", key, invalid("the count {} is negative", count));
  return fold_in(key, arange(count, key.device()));
}

Tensor bits(const Tensor& key, const Shape& shape) {
  check_key("bits", key);
  const TensorSpec spec{DType::kUInt64, dims(shape)};
  check("bits", key, validate(spec));
  return call("threefry",
              {key, reshape(arange(0, spec.size(), 1, spec.dtype, key.device()), shape)});
}

Tensor uniform(const Tensor& key, const Shape& shape, DType dtype) {
  check_real("uniform", key, dtype);
  const int digits = significand_bits(dtype);
  Tensor whole = astype(bitwise_right_shift(bits(key, shape), 64 - digits),
                        digits < 32 ? DType::kInt32 : DType::kInt64);
  return astype(std::move(whole), dtype) * std::ldexp(1.0, -digits);
}

// Box and Muller's transform.
Tensor normal(const Tensor& key, const Shape& shape, DType dtype) {
  check_real("normal", key, dtype);
  const DType working = is_half(dtype) ? DType::kFloat32 : dtype;
  check_key("normal", key);
  const auto draw = [&](std::uint64_t n) {
    return uniform(call("threefry", {key, kPrivateDomain + n}), shape, working);
  };
  Tensor radius = sqrt(log(1 - draw(0)) * -2);
  Tensor angle = draw(1) * (2 * std::numbers::pi);
  return converted(cos(std::move(angle)) * std::move(radius), dtype);
}

Tensor integers(const Tensor& key, const Shape& shape, Scalar low, Scalar high, DType dtype) {
  if (kind_of(dtype) != Kind::kInteger) {
    check("integers", key, invalid(Cause::kDType, "makes integers, not {}", to_string(dtype)));
  }
  if (kind_of(low) == Kind::kReal || kind_of(high) == Kind::kReal) {
    check("integers", key, invalid(Cause::kDType, "the bounds must be integers"));
  }
  // A long double holds every 64-bit integer.
  const auto exact = [](const Scalar& bound) {
    return std::visit([](auto value) { return static_cast<long double>(value); }, bound.value());
  };
  if (exact(low) >= exact(high)) {
    check("integers", key, invalid("no integer is in [{}, {})", to_string(low), to_string(high)));
  }
  const auto first = convert<std::uint64_t>(low);
  const std::uint64_t last = convert<std::uint64_t>(high) - 1;
  check("integers", key, check_fits(low, dtype));
  check("integers", key,
        check_fits(exact(high) > 0 ? Scalar(last) : static_cast<std::int64_t>(last), dtype));
  Tensor drawn = bits(key, shape);
  if (const std::uint64_t count = last - first + 1; count != 0) drawn = std::move(drawn) % count;
  return astype(std::move(drawn) + first, dtype);
}

Tensor permutation(const Tensor& key, std::int64_t count) { return argsort(bits(key, {count})); }

}  // namespace opchain::random
