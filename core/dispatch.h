// From a dtype known at run time to its C++ type.
#pragma once

#include <opchain/dtype.h>

#include <type_traits>

namespace opchain {

// Calls visitor(std::type_identity<T>{}) with the T of `dtype`.
template <class Visitor>
decltype(auto) dispatch(DType dtype, Visitor&& visitor) {
  using std::type_identity;
  // clang-format off
  switch (dtype) {
    case DType::kBool: return visitor(type_identity<bool>{});
    case DType::kInt8: return visitor(type_identity<std::int8_t>{});
    case DType::kInt16: return visitor(type_identity<std::int16_t>{});
    case DType::kInt32: return visitor(type_identity<std::int32_t>{});
    case DType::kInt64: return visitor(type_identity<std::int64_t>{});
    case DType::kUInt8: return visitor(type_identity<std::uint8_t>{});
    case DType::kUInt16: return visitor(type_identity<std::uint16_t>{});
    case DType::kUInt32: return visitor(type_identity<std::uint32_t>{});
    case DType::kUInt64: return visitor(type_identity<std::uint64_t>{});
    case DType::kFloat16: return visitor(type_identity<Float16>{});
    case DType::kBFloat16: return visitor(type_identity<BFloat16>{});
    case DType::kFloat32: return visitor(type_identity<float>{});
    case DType::kFloat64: break;
  }
  // clang-format on
  return visitor(type_identity<double>{});
}

}  // namespace opchain
