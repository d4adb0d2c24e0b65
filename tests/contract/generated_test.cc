// A GPU's generated kernels in each of their forms: vectors and tails, teams and parts.
#include "tests/contract/rig.h"

namespace opchain::testing {
namespace {

using enum DType;

// Dense, and so many elements short of ending on a 16-byte boundary.
Array skewed(DType dtype, const Dims& shape, const Numbers& values, std::int64_t skew) {
  Numbers padded = values;
  padded.resize(values.size() + skew);
  Array result = array(dtype, padded);
  result.shape = shape;
  result.strides = dense_strides(shape);
  return result;
}

Numbers draw(const Dims& shape, const std::function<Number()>& value) {
  Numbers values(TensorSpec{kBool, shape}.size());
  std::ranges::generate(values, value);
  return values;
}

TEST_CASE("a GPU's pointwise ops cover whole, ragged and misaligned rows", "[gpu]") {
  Rig gpu(make_device("cuda"));
  Rig cpu(make_device("cpu"));
  Random random(Catch::rngSeed());
  for (const DType dtype : {kInt8, kBFloat16, kFloat32, kInt64}) {
    const auto value = [&] { return random.small_value(dtype); };
    for (const Dims& shape : std::vector<Dims>{{1, 4099}, {37, 48}, {5, 515}, {300, 3}}) {
      for (const std::int64_t skew : {0, 1, 13}) {
        CAPTURE(to_string(dtype), to_string(shape), skew);
        const Array x = skewed(dtype, shape, draw(shape, value), skew);
        const Array row = array(dtype, draw({shape[1]}, value));
        const Array column = array(dtype, {shape[0], 1}, draw({shape[0]}, value));
        for (const Array* y : {&column, &row}) {
          const Numbers wanted = cpu.run("add", {&x, y}).numbers();
          REQUIRE(same(gpu.run("add", {&x, y}).numbers(), wanted));
          REQUIRE(Pending(*gpu.stream, "add", {&x, y}, {}, &x).wait().ok());
          REQUIRE(same(x.numbers(), wanted));
        }
      }
    }
  }
}

TEST_CASE("a GPU follows a transposed input through memory", "[gpu]") {
  Rig gpu(make_device("cuda"));
  Rig cpu(make_device("cpu"));
  Random random(Catch::rngSeed());
  const auto value = [&] { return random.between(-99'999, 99'999); };
  const Dims shape{35, 2, 132};
  Array transposed = array(kFloat32, shape, draw(shape, value));
  transposed.strides = {1, 35, 70};
  for (const std::int64_t skew : {0, 1}) {
    const Array dense = skewed(kFloat32, shape, draw(shape, value), skew);
    CHECK(gpu.run("subtract", {&dense, &transposed}).bits() ==
          cpu.run("subtract", {&dense, &transposed}).bits());
  }
}

TEST_CASE("a GPU reduces as the CPU does, however threads share the work", "[gpu]") {
  Rig gpu(make_device("cuda"));
  Rig cpu(make_device("cpu"));
  Random random(Catch::rngSeed());
  for (const Dims& shape : std::vector<Dims>{{2, 1, 70'001}, {700, 3, 24}, {9, 300, 35}}) {
    for (const DType dtype : {kFloat16, kInt32}) {
      // Extremes tie, and are rare enough to lie in any part.
      const auto value = [&] { return random.between(0, 3000) > 0 ? 1 : random.between(-1, 2); };
      const Array x = array(dtype, shape, draw(shape, value));
      for (const std::optional<Dims>& axes :
           std::vector<std::optional<Dims>>{{}, Dims{0}, Dims{1}, Dims{2}, Dims{0, 2}}) {
        for (const std::string_view op : {"mean", "prod", "all", "argmax"}) {
          if (op == "argmax" && axes && axes->size() > 1) continue;
          CAPTURE(op, to_string(x), axes ? to_string(*axes) : "all");
          REQUIRE(same(gpu.run(op, {&x}, {.axes = axes}).numbers(),
                       cpu.run(op, {&x}, {.axes = axes}).numbers()));
        }
      }
    }
  }
}

TEST_CASE("a GPU's sums have the same bits at any alignment", "[gpu]") {
  Rig gpu(make_device("cuda"));
  Random random(Catch::rngSeed());
  const Dims shape{600, 68};
  const Numbers values = draw(shape, [&] { return random.between(-99'999, 99'999) / 7.0; });
  const Array aligned = skewed(kFloat64, shape, values, 0);
  const Array misaligned = skewed(kFloat64, shape, values, 1);
  for (const std::optional<Dims>& axes : std::vector<std::optional<Dims>>{{}, Dims{0}, Dims{1}}) {
    CHECK(gpu.run("sum", {&aligned}, {.axes = axes}).bits() ==
          gpu.run("sum", {&misaligned}, {.axes = axes}).bits());
  }
}

TEST_CASE("a GPU walks more axes than its parameter has multipliers for", "[gpu]") {
  Rig gpu(make_device("cuda"));
  Rig cpu(make_device("cpu"));
  Random random(Catch::rngSeed());
  const Dims shape(17, 2);
  Array x = array(kInt16, shape, draw(shape, [&] { return random.between(-999, 999); }));
  std::ranges::reverse(x.strides);
  CHECK(gpu.run("negative", {&x}).bits() == cpu.run("negative", {&x}).bits());
  CHECK(gpu.run("argmin", {&x}).bits() == cpu.run("argmin", {&x}).bits());
}

}  // namespace
}  // namespace opchain::testing
