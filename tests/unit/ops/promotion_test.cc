#include "core/ops/promotion.h"

#include "tests/unit/ops/calls.h"

namespace opchain::testing {
namespace {

using enum DType;

TEST_CASE("every pair of dtypes promotes as in NumPy") {
  // NumPy's type codes, with E for bfloat16.
  constexpr std::string_view kCodes = "?bhilBHILeEfd";
  // clang-format off
  constexpr std::string_view kTable[] = {
      "?bhilBHILeEfd", "bbhilhildeEfd", "hhhilhildfffd", "iiiiliilddddd", "llllllllddddd",
      "BhhilBHILeEfd", "HiiilHHILfffd", "IllllIIILdddd", "LddddLLLLdddd",
      "eefddefddeffd", "EEfddEfddfEfd", "fffddffddfffd", "ddddddddddddd",
  };
  // clang-format on
  for (std::size_t a = 0; a < kCodes.size(); ++a) {
    std::string row;
    for (std::size_t b = 0; b < kCodes.size(); ++b) {
      row +=
          kCodes[static_cast<int>(promote(static_cast<DType>(a + 1), static_cast<DType>(b + 1))) -
                 1];
    }
    CHECK(row == kTable[a]);
  }
}

TEST_CASE("the promotion of several dtypes doesn't depend on their order") {
  std::array dtypes{kInt8, kUInt8, kFloat16};
  do {
    Promotion promotion;
    for (const DType dtype : dtypes) promotion.add(dtype);
    CHECK(promotion.result() == kFloat16);
  } while (std::ranges::next_permutation(dtypes).found);
}

TEST_CASE("a scalar widens only a tensor of a lower kind") {
  const auto add = [](DType dtype, Scalar scalar) {
    return inferred("add", {of(dtype), kScalar}, {.scalars = {scalar}});
  };
  CHECK(add(kBool, true) == "bool()");
  CHECK(add(kBool, 1) == "int64()");
  CHECK(add(kUInt8, 255) == "uint8()");
  CHECK(add(kInt8, 1.0) == "float64()");
  CHECK(add(kBFloat16, 1e300) == "bfloat16()");
  CHECK(add(kInt8, -128) == "int8()");
  CHECK(add(kInt8, -129) == "-129 is out of range for int8");
  CHECK(add(kUInt64, -1) == "-1 is out of range for uint64");
  CHECK(add(kInt64, UINT64_MAX) == "18446744073709551615 is out of range for int64");
  CHECK(inferred("less", {of(kInt8), kScalar}, {.scalars = {1000}}) == "bool()");
}

TEST_CASE("each pointwise op has its result dtype") {
  CHECK(inferred("divide", {of(kInt8), of(kInt8)}) == "float64()");
  CHECK(inferred("divide", {of(kInt8), of(kFloat16)}) == "float16()");
  CHECK(inferred("exp", {of(kUInt8)}) == "float16()");
  CHECK(inferred("sqrt", {of(kInt16)}) == "float32()");
  CHECK(inferred("square", {of(kBool)}) == "int8()");
  CHECK(inferred("negative", {of(kBool)}) == "is not defined for bool");
  CHECK(inferred("logical_or", {of(kFloat32), of(kInt8)}) == "bool()");
  CHECK(inferred("where", {of(kFloat64), of(kInt8), of(kUInt8)}) == "int16()");
  CHECK(inferred("where", {of(kBool), kScalar, kScalar}, {.scalars = {1, 2.0}}) == "float64()");
  CHECK(inferred("clip", {of(kFloat32), of(kFloat64), of(kFloat64)}) == "float32()");
  CHECK(inferred("clip", {of(kInt8), kScalar, kScalar}, {.scalars = {0, 0.5}}) == "float64()");
  CHECK(inferred("astype", {of(kInt8)}) == "needs a dtype");
}

}  // namespace
}  // namespace opchain::testing
