#include <numeric>
#include <random>

#include "tests/unit/ops/calls.h"

namespace opchain::testing {
namespace {

using Catch::Contains;
using Bytes = std::vector<std::uint8_t>;

// Each element is its own position.
struct Counting {
  explicit Counting(const Dims& shape)
      : memory(256),
        view(dense_view({DType::kUInt8, shape}, reinterpret_cast<std::byte*>(memory.data()))) {
    std::iota(memory.begin(), memory.end(), 0);
  }

  Bytes memory;
  TensorView view;
};

std::optional<TensorView> apply(std::string_view op, const TensorView& input,
                                const Attributes& attributes = {}) {
  const TensorSpec* inputs[] = {&input};
  Inferred result;
  infer(*find_op(op), attributes, inputs, result).throw_if_failed();
  return make_view(*find_op(op), attributes, input, result.output);
}

Bytes elements(const std::optional<TensorView>& view) {
  Bytes values(view.value().size());
  copy_elements(*view, 0, view->size(), reinterpret_cast<std::byte*>(values.data()));
  return values;
}

TEST_CASE("each view op addresses the elements that NumPy's does") {
  const Counting x({2, 3});
  CHECK(elements(apply("matrix_transpose", x.view)) == Bytes{0, 3, 1, 4, 2, 5});
  CHECK(elements(apply("permute_dims", x.view, {.axes = Dims{-1, 0}})) == Bytes{0, 3, 1, 4, 2, 5});
  CHECK(elements(apply("flip", x.view)) == Bytes{5, 4, 3, 2, 1, 0});
  CHECK(elements(apply("flip", x.view, {.axes = Dims{1}})) == Bytes{2, 1, 0, 5, 4, 3});
  const TensorView expanded = apply("expand_dims", x.view, {.axes = Dims{1}}).value();
  CHECK(elements(apply("broadcast_to", expanded, {.shape = {2, 2, 3}})) ==
        Bytes{0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5});
  CHECK(apply("squeeze", expanded, {.axes = Dims{1}})->strides == x.view.strides);
}

TEST_CASE("slices are clipped as in Python") {
  const Counting x({5});
  const auto slice = [&](const Slice& given) {
    return elements(apply("index", x.view, {.index = {given}}));
  };
  CHECK(slice({1, 99, 2}) == Bytes{1, 3});
  CHECK(slice({-99, -3}) == Bytes{0, 1});
  CHECK(slice({99, -99, -2}) == Bytes{4, 2, 0});
  CHECK(slice({3, 1}).empty());
  CHECK(slice({.start = -99, .step = -1}).empty());
  CHECK(slice({.step = INT64_MIN}) == Bytes{4});
  CHECK(slice({INT64_MIN, INT64_MAX, INT64_MAX}) == Bytes{0});
}

TEST_CASE("an index mixes positions, slices, new axes and an ellipsis") {
  const Counting x({2, 3, 4});
  const auto picked = apply("index", x.view, {.index = {-1, kNewAxis, kEllipsis, Slice{1, 2}}});
  CHECK(picked->shape == Dims{1, 3, 1});
  CHECK(elements(picked) == Bytes{13, 17, 21});
}

TEST_CASE("a view that makes no sense is refused") {
  const TensorSpec x = floats({2, 3});
  CHECK(inferred("index", {x}, {.index = {0, 3}}) ==
        "index 3 is out of range for axis 1 of size 3");
  CHECK_THAT(inferred("index", {x}, {.index = {0, 0, 0}}), Contains("too many"));
  CHECK_THAT(inferred("index", {x}, {.index = {kEllipsis, kEllipsis}}), Contains("one ellipsis"));
  CHECK_THAT(inferred("index", {x}, {.index = {Slice{.step = 0}}}), Contains("can't be 0"));
  CHECK_THAT(inferred("index", {x}, {.index = Index(31, kNewAxis)}), Contains("at most 32"));
  CHECK(inferred("reshape", {x}, {.shape = {4, -1}}) == "6 elements don't make shape (4, -1)");
  CHECK_THAT(inferred("reshape", {floats({0})}, {.shape = {0, -1}}), Contains("don't make"));
  CHECK_THAT(inferred("broadcast_to", {x}, {.shape = {1, 3}}), Contains("can't shrink"));
  CHECK(inferred("squeeze", {x}, {.axes = Dims{0}}) == "axis 0 has size 2, not 1");
  CHECK(inferred("permute_dims", {x}, {.axes = Dims{0, 0}}) == "axis 0 is repeated");
}

TEST_CASE("a reshape keeps the order of elements, or says that it needs a copy") {
  const Counting x({4, 1, 6, 2});
  CHECK(!apply("reshape", *apply("matrix_transpose", x.view), {.shape = {-1}}));
  CHECK(apply("reshape", *apply("matrix_transpose", x.view), {.shape = {2, 2, 2, 3, 2}}));

  std::mt19937_64 random(1);
  for (int round = 0; round < 500; ++round) {
    Dims axes{0, 1, 2, 3};
    std::ranges::shuffle(axes, random);
    const TensorView flipped = *apply("flip", x.view, {.axes = Dims{axes[0]}});
    const TensorView input =
        *apply("permute_dims", round % 2 == 0 ? flipped : x.view, {.axes = axes});
    Dims shape(4, 1);
    for (const int factor : {2, 2, 2, 2, 3}) shape[random() % 4] *= factor;
    const auto reshaped = apply("reshape", input, {.shape = shape});
    REQUIRE((reshaped ? elements(reshaped) == elements(input) : !input.dense()));
  }
}

}  // namespace
}  // namespace opchain::testing
