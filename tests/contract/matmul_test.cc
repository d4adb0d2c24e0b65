#include "daemon/devices/cpu/cpu_device.h"
#include "tests/contract/rig.h"

namespace opchain::testing {
namespace {

using enum DType;

// Checks every element of a small result, and an even sample of a large one.
void check_product(Rig& rig, Array a, Array b) {
  INFO(to_string(a) << " by " << to_string(a.strides) << " @ " << to_string(b) << " by "
                    << to_string(b.strides));
  const Array result = rig.run("matmul", {&a, &b});
  if (a.shape.size() == 1) a = view("expand_dims", a, {.axes = Dims{0}});
  if (b.shape.size() == 1) b = view("expand_dims", b, {.axes = Dims{1}});
  const std::int64_t k = a.shape.back();
  const std::int64_t m = a.shape[a.shape.size() - 2];
  const std::int64_t n = b.shape.back();
  const auto batch_of = [](const Array& x) { return std::span(x.shape).first(x.shape.size() - 2); };
  const Dims batch(result.shape.begin(),
                   result.shape.begin() + std::max(batch_of(a).size(), batch_of(b).size()));

  const Numbers left = a.numbers();
  const Numbers right = b.numbers();
  const Numbers got = result.numbers();
  for (std::int64_t i = result.size() - 1; i >= 0; i -= 1 + (result.size() * k / 500'003)) {
    const Dims index = unravel(i / (m * n), batch);
    const std::int64_t row = ((ravel(index, batch_of(a)) * m) + (i / n % m)) * k;
    const std::int64_t column = (ravel(index, batch_of(b)) * k * n) + (i % n);
    Number sum = 0;
    for (std::int64_t p = 0; p < k; ++p) sum += left[row + p] * right[column + (p * n)];
    if (got[i] != cast(sum, Kind::kInteger, result.dtype))
      FAIL("element " << i << " is " << got[i] << ", not " << sum);
  }
  SUCCEED();
}

Array operand(Random& random, DType dtype, const Dims& shape) {
  return random.strided({dtype, shape}, [&] { return random.small_value(dtype); });
}

TEST_CASE("matmul matches a scalar reference over dtypes, batches and strides") {
  ON_EACH_DEVICE(rig);
  Random random(device_name.size() + Catch::rngSeed());
  for (int round = 0; round < 200; ++round) {
    const DType dtype =
        round % 2 == 0 ? random.pick<DType>({kFloat32, kFloat64}) : random.pick(all_dtypes());
    const Dims sizes = random.shape(3, 5000);
    const Dims batch = random.shape(random.between(0, 2), 6);
    const auto shape = [&](std::int64_t rows, std::int64_t columns) {
      if (random.between(0, 5) == 0) return Dims{sizes[1]};
      Dims own(batch.begin() + random.between(0, std::ssize(batch)), batch.end());
      for (std::int64_t& extent : own) extent = random.between(0, 3) == 0 ? 1 : extent;
      own.insert(own.end(), {rows, columns});
      return own;
    };
    const Array a = operand(random, dtype, shape(sizes[0], sizes[1]));
    check_product(rig, a,
                  operand(random, round % 5 == 0 ? random.pick(all_dtypes()) : dtype,
                          shape(sizes[1], sizes[2])));
  }
}

TEST_CASE("matmul joins tiles in every direction", "[heavy]") {
  Rig rig(make_device(device_names()[0]));
  Random random(8);
  for (const DType dtype : {kFloat32, kFloat64, kBFloat16, kInt16}) {
    for (const Dims& size :
         std::vector<Dims>{{1100, 5, 1090}, {2, 150'001, 3}, {520, 1, 510}, {40, 9000, 50}}) {
      const Array a = operand(random, dtype, {size[0], size[1]});
      check_product(rig, a, operand(random, dtype, {size[1], size[2]}));
    }
  }
}

TEST_CASE("thin products are right in each layout, whole or cut along the inner dimension",
          "[cpu]") {
  Rig rig(daemon::make_cpu_device({2}));
  Random random(9);
  const auto dense = [&](DType dtype, const Dims& batch, Dims shape, bool transposed) {
    if (transposed) std::ranges::reverse(shape);
    shape.insert(shape.begin(), batch.begin(), batch.end());
    Numbers values(TensorSpec{dtype, shape}.size());
    for (Number& value : values) value = random.between(-3, 3);
    const Array x = array(dtype, shape, values);
    return transposed ? view("matrix_transpose", x) : x;
  };
  const std::vector<Dims> sizes = {{1, 771, 403},  {403, 771, 1},   {1, 3, 9001},   {1, 140'001, 1},
                                   {23, 128, 277}, {11, 7, 33},     {3, 60'001, 2}, {130, 40, 19},
                                   {1, 999, 3},    {300, 400, 290}, {1, 130, 7},    {4, 301, 203},
                                   {8, 150, 131}};
  for (const DType dtype : {kFloat32, kFloat64, kInt32}) {
    for (const Dims& size : sizes) {
      for (const int layout : {0, 1, 2, 3}) {
        const Dims batch = layout == 3 ? Dims{2} : Dims{};
        const Array a = dense(dtype, batch, {size[0], size[1]}, (layout & 1) != 0);
        check_product(rig, a, dense(dtype, batch, {size[1], size[2]}, (layout & 2) != 0));
      }
    }
  }
}

TEST_CASE("a product over no elements is zero") {
  ON_EACH_DEVICE(rig);
  const Array a = allocate({kFloat32, {2, 0}});
  const Array b = allocate({kFloat32, {0, 3}});
  CHECK(rig.run("matmul", {&a, &b}).numbers() == Numbers(6, 0));
}

}  // namespace
}  // namespace opchain::testing
