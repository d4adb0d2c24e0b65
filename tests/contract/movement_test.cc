// The ops that make or move elements without arithmetic on tensors.
#include "tests/contract/rig.h"

namespace opchain::testing {
namespace {

using enum DType;

std::int64_t size_after(const Dims& shape, std::int64_t axis) {
  return TensorSpec{kBool, Dims(shape.begin() + axis + 1, shape.end())}.size();
}

TEST_CASE("full, arange and linspace give NumPy's values") {
  ON_EACH_DEVICE(rig);
  const auto make = [&](std::string_view op, const Attributes& attributes) {
    return rig.run(op, {}, attributes).numbers();
  };
  for (const DType dtype : all_dtypes()) {
    CHECK(same(make("full", {.dtype = dtype, .shape = {270'001}, .scalars = {true}}),
               Numbers(270'001, 1)));
  }
  CHECK(make("arange", {.scalars = {5, -2, -3}}) == Numbers{5, 2, -1});
  CHECK(make("arange", {.scalars = {1, 1.3, 0.1}}) ==
        Numbers{1, 1.1, 1.2000000000000002, 1.3000000000000003});
  CHECK(make("arange", {.dtype = kUInt64, .scalars = {UINT64_MAX - 1, UINT64_MAX, 1}}) ==
        Numbers{0x1p64L - 2});
  CHECK(make("arange", {.dtype = kFloat32, .scalars = {0, 100'000, 1}}).back() == 99'999);
  CHECK(make("linspace", {.shape = {4}, .scalars = {0, 1}}) == Numbers{0, 1.0 / 3, 2.0 / 3, 1});
  CHECK(make("linspace", {.shape = {1}, .scalars = {2, 9}}) == Numbers{2});
  CHECK(make("linspace", {.dtype = kInt8, .shape = {3}, .scalars = {-1, 0}}) == Numbers{-1, -1, 0});
}

TEST_CASE("eye has ones on any diagonal") {
  ON_EACH_DEVICE(rig);
  for (const Dims& shape : std::vector<Dims>{{3, 4}, {4, 1}, {530, 520}}) {
    for (const std::int64_t k : {INT64_MIN, -2L, 0L, 3L, INT64_MAX}) {
      Numbers wanted(shape[0] * shape[1]);
      for (std::int64_t i = 0; i < std::ssize(wanted); ++i)
        wanted[i] = (i % shape[1]) - (i / shape[1]) == k;
      CHECK(same(rig.run("eye", {}, {.shape = shape, .scalars = {k}}).numbers(), wanted));
    }
  }
}

TEST_CASE("concat joins inputs of any dtypes and strides") {
  ON_EACH_DEVICE(rig);
  Random random(device_name.size() + Catch::rngSeed());
  for (int round = 0; round < 40; ++round) {
    Dims shape = round == 0 ? Dims{400, 300} : random.shape(random.between(1, 3), 300);
    const std::int64_t axis = random.between(0, std::ssize(shape) - 1);
    const DType main = random.pick(all_dtypes());
    std::vector<Array> parts(random.between(1, 4));
    std::vector<const Array*> inputs;
    for (Array& part : parts) {
      const DType dtype = random.between(0, 3) == 0 ? random.pick(all_dtypes()) : main;
      part = random.strided({dtype, shape}, [&] { return random.small_value(dtype); });
      inputs.push_back(&part);
      shape[axis] = random.pick<std::int64_t>({0, 1, 2, 19});
    }
    const Array joined = rig.run("concat", inputs, {.axes = Dims{axis}});
    std::int64_t start = 0;
    for (const Array& part : parts) {
      Index index(axis, Slice{});
      index.emplace_back(Slice{start, start + part.shape[axis]});
      REQUIRE(same(view("index", joined, {.index = index}).numbers(), part.numbers()));
      start += part.shape[axis];
    }
  }
}

void check_take(Rig& rig, Random& random, const Dims& shape, std::int64_t axis,
                const Dims& index_shape) {
  const DType dtype = random.pick(all_dtypes());
  const Array x = random.strided(
      {dtype, shape}, [&] { return cast(random.between(0, 99), Kind::kInteger, dtype); });
  const auto index_dtype =
      random.pick<DType>({kInt8, kInt16, kInt32, kInt64, kUInt8, kUInt16, kUInt32, kUInt64});
  const Array indices = random.strided(
      {index_dtype, index_shape}, [&] { return random.between(-shape[axis], shape[axis] - 1); });
  const std::int64_t inner = size_after(shape, axis);
  const Numbers values = x.numbers();
  const Numbers positions = indices.numbers();
  Numbers wanted;
  for (std::int64_t outer = 0; outer < x.size(); outer += inner * shape[axis]) {
    for (const Number position : positions) {
      const auto index =
          static_cast<std::int64_t>(position < 0 ? position + shape[axis] : position);
      const auto first = values.begin() + outer + (index * inner);
      wanted.insert(wanted.end(), first, first + inner);
    }
  }
  REQUIRE(same(rig.run("take", {&x, &indices}, {.axes = Dims{axis}}).numbers(), wanted));
}

TEST_CASE("take gathers along any axis, with indices of any dtype and rank") {
  ON_EACH_DEVICE(rig);
  Random random(device_name.size() + Catch::rngSeed());
  for (int round = 0; round < 100; ++round) {
    const Dims shape = random.shape(random.between(1, 4), 300);
    const std::int64_t axis = random.between(0, std::ssize(shape) - 1);
    check_take(rig, random, shape, axis, random.shape(random.between(0, 2), 40));
  }
  check_take(rig, random, {3, 100}, 1, {40'001});
  check_take(rig, random, {20'001, 2}, 1, {3});
  check_take(rig, random, {2, 270'001}, 0, {2});
}

TEST_CASE("take fails on the first index out of range, and names it") {
  ON_EACH_DEVICE(rig);
  const auto message = [&](const Array& x, const Array& indices) {
    const Status status = rig.attempt("take", {&x, &indices}).status();
    REQUIRE((!status.ok() && status.code() == ErrorCode::kFailed));
    return status.message();
  };
  const Array x = array(kFloat32, {1, 2, 3});
  Numbers many(200'000, 7);
  std::fill_n(many.begin(), 60'000, 0);
  many[60'000] = -4;
  CHECK(message(x, array(kInt64, many)) == "index -4 is out of range for axis 0 of size 3");
  CHECK_THAT(message(x, array(kUInt64, {kInfinity})), Catch::Contains("18446744073709551615"));
  CHECK_THAT(message(allocate({kFloat32, {0}}), array(kInt8, {0})), Catch::Contains("size 0"));
}

}  // namespace
}  // namespace opchain::testing
