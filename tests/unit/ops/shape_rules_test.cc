#include <cmath>
#include <random>

#include "tests/unit/ops/calls.h"

namespace opchain::testing {
namespace {

using Catch::Contains;
using enum DType;

constexpr std::int64_t kHuge = std::int64_t{1} << 32;

TEST_CASE("every op is found by its name, and nothing else is") {
  for (const OpDef& op : all_ops()) CHECK(find_op(op.name) == &op);
  for (const char* name : {"", "ad", "Add", "upload"}) CHECK(find_op(name) == nullptr);
}

TEST_CASE("a call with the wrong operands is refused") {
  CHECK(inferred("add", {floats({2})}) == "takes 2 inputs, not 1");
  CHECK(inferred("add", {floats({2}), kScalar}) == "has 0 scalars for 1 scalar operands");
  CHECK(inferred("add", {kScalar, kScalar}, {.scalars = {1, 2}}) == "needs at least one tensor");
  CHECK(inferred("sum", {kScalar}, {.scalars = {1}}) == "takes tensors, not scalars");
  CHECK_THAT(inferred("concat", {}), Contains("not 0"));
}

TEST_CASE("shapes broadcast, and a mismatch names both sizes and the dimension") {
  CHECK(inferred("add", {floats({3, 1}), floats({2, 1, 4})}) == "float32(2, 3, 4)");
  CHECK(inferred("add", {floats({0, 1}), floats({7})}) == "float32(0, 7)");
  CHECK(inferred("add", {floats({2, 3}), floats({4})}) ==
        "sizes 3 and 4 don't broadcast in dimension 1");
  CHECK_THAT(inferred("add", {floats({kHuge, 1}), floats({kHuge})}), Contains("too large"));
  CHECK_THAT(inferred("astype", {floats({kHuge << 26})}, {.dtype = kInt64}), Contains("too large"));
}

TEST_CASE("creation ops take their dtype and length from their scalars") {
  CHECK(inferred("full", {}, {.shape = {2}, .scalars = {true}}) == "bool(2,)");
  CHECK(inferred("full", {}, {.dtype = kUInt8, .scalars = {256}}) ==
        "256 is out of range for uint8");
  CHECK(inferred("arange", {}, {.scalars = {0, 10, 3}}) == "int64(4,)");
  CHECK(inferred("arange", {}, {.scalars = {0, 10, -3}}) == "int64(0,)");
  CHECK(inferred("arange", {}, {.scalars = {0, 1, 0.3}}) == "float64(4,)");
  CHECK(inferred("arange", {}, {.scalars = {INT64_MIN, INT64_MAX, INT64_MAX}}) == "int64(3,)");
  CHECK(inferred("arange", {}, {.dtype = kUInt8, .scalars = {0, 256, 1}}) == "uint8(256,)");
  CHECK(inferred("arange", {}, {.scalars = {0, 1, 0}}) == "the step can't be 0");
  CHECK(inferred("arange", {}, {.scalars = {0, INFINITY, 1}}) == "the range is too long");
  CHECK(inferred("arange", {}, {.scalars = {0, NAN, 1}}) == "the range has no defined length");
  CHECK_THAT(inferred("linspace", {}, {.shape = {-1}, .scalars = {0, 1}}), Contains("negative"));
  CHECK_THAT(inferred("eye", {}, {.shape = {kHuge, kHuge}, .scalars = {0}}), Contains("too large"));
}

TEST_CASE("reductions drop or keep their axes") {
  CHECK(inferred("sum", {floats({2, 3, 4})}, {.axes = Dims{0, -1}}) == "float32(3,)");
  CHECK(inferred("mean", {floats({2, 3})}, {.keepdims = true}) == "float32(1, 1)");
  CHECK(inferred("sum", {of(kUInt8)}) == "uint64()");
  CHECK(inferred("sum", {of(kBool)}) == "int64()");
  CHECK(inferred("mean", {of(kInt8)}) == "float64()");
  CHECK(inferred("argmin", {floats({2, 3})}, {.axes = Dims{1}}) == "int64(2,)");
  CHECK(inferred("sum", {floats({2, 3})}, {.axes = Dims{1, -1}}) == "axis 1 is repeated");
  CHECK(inferred("min", {floats({2})}, {.axes = Dims{1}}) ==
        "axis 1 is out of range for 1 dimensions");
  CHECK_THAT(inferred("max", {floats({3, 0})}), Contains("axis 1 is empty"));
}

TEST_CASE("concat, take and matmul follow NumPy's shapes") {
  CHECK(inferred("concat", {floats({2, 3}), floats({2, 0}), floats({2, 1})}, {.axes = Dims{-1}}) ==
        "float32(2, 4)");
  CHECK(inferred("concat", {floats({2, 3}), floats({2, 4})}, {.axes = Dims{0}}) ==
        "input 1 has size 4 in dimension 1, not 3");
  CHECK(inferred("take", {floats({2, 3, 4}), TensorSpec{kUInt8, {5, 6}}}, {.axes = Dims{1}}) ==
        "float32(2, 5, 6, 4)");
  CHECK(inferred("take", {floats({2, 3}), of(kInt64)}) == "needs exactly one axis, not 0");
  CHECK(inferred("take", {floats({2}), of(kBool)}) == "indices must be integers, not bool");
  CHECK(inferred("matmul", {floats({5, 1, 2, 3}), floats({7, 3, 4})}) == "float32(5, 7, 2, 4)");
  CHECK(inferred("matmul", {floats({3}), floats({7, 3, 4})}) == "float32(7, 4)");
  CHECK(inferred("matmul", {floats({3}), floats({3})}) == "float32()");
  CHECK(inferred("matmul", {floats({2, 3}), floats({4})}) == "the inner sizes 3 and 4 differ");
}

TEST_CASE("a call is described by its operands") {
  const TensorSpec x = floats({2, 3});
  const std::vector<const TensorSpec*> inputs{&x, nullptr, nullptr};
  CHECK(describe_call("clip", {.scalars = {1.0}}, inputs) == "clip(float32(2, 3), 1.0, ?)");
  CHECK(describe_call("arange", {.scalars = {0, 5, 1}}, {}) == "arange(0, 5, 1)");
  CHECK_THAT(describe_call("concat", {}, std::vector(100, &x)), Catch::EndsWith(", and 94 more)"));
}

TEST_CASE("whatever the attributes, a call is refused or has a valid output") {
  std::mt19937_64 random(1);
  const auto number = [&] {
    constexpr std::int64_t kValues[] = {0, 0, 1, 1, 2, 3, -1, -2, kHuge, INT64_MAX, INT64_MIN};
    return kValues[random() % std::size(kValues)];
  };
  const auto dims = [&] {
    Dims values(random() % 4);
    std::ranges::generate(values, number);
    return values;
  };
  for (const OpDef& op : all_ops()) {
    int accepted = 0;
    for (int round = 0; round < 2000; ++round) {
      Attributes attributes{
          .dtype = static_cast<DType>(random() % 15), .shape = dims(), .axes = dims()};
      attributes.index = {Slice{number(), number(), number()}, kEllipsis};
      for (std::size_t i = op.arity == 0 ? random() % 4 : 0; i > 0; --i)
        attributes.scalars.emplace_back(number());
      TensorSpec input{static_cast<DType>(1 + (random() % 13)), dims()};
      while (!validate(input).ok()) input.shape = dims();
      const std::vector<const TensorSpec*> inputs(
          op.arity == OpDef::kVariadic ? 1 + (random() % 3) : op.arity, &input);
      attributes.strides = dims();
      attributes.offset = number();
      Inferred result;
      if (!infer(op, attributes, inputs, result).ok()) continue;
      ++accepted;
      if (!validate(result.output).ok()) FAIL(describe_call(op.name, attributes, inputs));
    }
    CAPTURE(op.name);
    CHECK(accepted > 0);
  }
}

}  // namespace
}  // namespace opchain::testing
