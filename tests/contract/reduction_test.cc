#include "core/ops/axes.h"
#include "tests/contract/rig.h"

namespace opchain::testing {
namespace {

using enum DType;

// The elements that go into each output, in row-major order.
std::vector<Numbers> groups(const Array& x, const std::optional<Dims>& axes) {
  const AxisSet folded = *resolve_axes(axes, x.shape.size());
  TensorSpec kept = x;
  for (std::size_t axis = 0; axis < x.shape.size(); ++axis) {
    if (folded[axis]) kept.shape[axis] = 1;
  }
  std::vector<Numbers> result(kept.size());
  std::int64_t position = 0;
  for (const Number value : x.numbers())
    result[ravel(unravel(position++, x.shape), kept.shape)].push_back(value);
  return result;
}

Number folded(std::string_view op, const Numbers& values, DType output) {
  if (op == "sum" || op == "mean") {
    double sum = 0;
    for (const Number value : values) sum += static_cast<double>(value);
    return op == "sum" ? cast(sum, Kind::kInteger, output)
                       : cast(sum / values.size(), Kind::kReal, output);
  }
  auto best = std::ranges::find_if(values, [](Number value) { return std::isnan(value); });
  if (best == values.end())
    best =
        op.ends_with("min") ? std::ranges::min_element(values) : std::ranges::max_element(values);
  return op.starts_with("arg") ? best - values.begin() : *best;
}

void check(Rig& rig, std::string_view op, const Array& x, const std::optional<Dims>& axes,
           const std::vector<Numbers>& all) {
  INFO(op << " of " << to_string(x) << ", strides " << to_string(x.strides) << ", axes "
          << (axes ? to_string(*axes) : "all"));
  const Array result = rig.run(op, {&x}, {.axes = axes});
  Numbers wanted;
  for (const Numbers& group : all) wanted.push_back(folded(op, group, result.dtype));
  REQUIRE(std::ranges::equal(result.numbers(), wanted,
                             [](Number a, Number b) { return a == b || same(a, b); }));
}

TEST_CASE("reductions match a scalar reference over dtypes, shapes, strides and axes") {
  ON_EACH_DEVICE(rig);
  Random random(device_name.size() + Catch::rngSeed());
  for (const std::string_view op : {"sum", "mean", "min", "max", "argmin", "argmax"}) {
    const bool adds = op == "sum" || op == "mean";
    for (int round = 0; round < 26; ++round) {
      const DType dtype = all_dtypes()[round % 13];
      const std::int64_t rank = random.between(round > 0, 4);
      const bool special = !adds && random.between(0, 1) == 0;
      const Array x = random.strided({dtype, random.shape(rank, 3000)}, [&] {
        return special ? random.any_value(dtype) : random.small_value(dtype);
      });
      std::optional<Dims> axes;
      if (rank > 0 && random.between(0, 3) > 0) {
        axes.emplace();
        for (std::int64_t axis = 0; axis < rank; ++axis) {
          if (random.between(0, 1) == 0) axes->push_back(axis);
        }
        if (op.starts_with("arg")) axes = {random.between(-rank, rank - 1)};
      }
      check(rig, op, x, axes, groups(x, axes));
    }
  }
}

TEST_CASE("large reductions merge their parts in order") {
  Rig rig(make_device(device_names()[0]));
  Random random(5);
  for (const Dims& shape : std::vector<Dims>{{3, 190'001}, {260, 2300}, {41, 3, 4400}}) {
    const Array x = random.strided({kFloat32, shape}, [&] { return random.between(-9999, 9999); });
    for (const std::optional<Dims>& axes :
         std::vector<std::optional<Dims>>{{}, Dims{0}, Dims{-1}}) {
      const std::vector<Numbers> all = groups(x, axes);
      for (const char* op : {"sum", "argmax"}) check(rig, op, x, axes, all);
    }
  }
}

TEST_CASE("accumulators survive between the steps of a long reduction") {
  ON_EACH_DEVICE(rig);
  Random random(6);
  Numbers values(40'000);
  for (Number& value : values) value = random.between(0, 99);
  const Array x = view("broadcast_to", array(kInt32, values), {.shape = {500, 40'000}});
  for (Number& value : values) value *= 500;
  CHECK(same(rig.run("sum", {&x}, {.axes = Dims{0}}).numbers(), values));
}

TEST_CASE("a float32 sum of 2^25 ones is exact") {
  ON_EACH_DEVICE(rig);
  const Array ones = rig.run("full", {}, {.dtype = kFloat32, .shape = {1 << 25}, .scalars = {1}});
  CHECK(rig.run("sum", {&ones}).numbers() == Numbers{1 << 25});
}

TEST_CASE("positions and counts go past 32 bits", "[heavy]") {
  Rig rig(make_device(device_names()[0]));
  const Array column = array(kUInt8, {3, 1}, {1, 1, 2});
  const Array x = view("broadcast_to", column, {.shape = {3, std::int64_t{1} << 31}});
  CHECK(rig.run("argmax", {&x}).numbers() == Numbers{0x1p32});
}

TEST_CASE("sum converts each element to its dtype first") {
  ON_EACH_DEVICE(rig);
  const Array x = array(kFloat32, {100.9, 100.9, -0.5});
  CHECK(rig.run("sum", {&x}, {.dtype = kInt32}).numbers() == Numbers{200});
  CHECK(rig.run("sum", {&x}, {.dtype = kInt8}).numbers() == Numbers{-56});
  CHECK(rig.run("sum", {&x}, {.dtype = kBool}).numbers() == Numbers{1});
}

TEST_CASE("over no elements the sum is 0 and the mean is NaN") {
  ON_EACH_DEVICE(rig);
  const Array x = allocate({kFloat32, {3, 0}});
  CHECK(rig.run("sum", {&x}, {.axes = Dims{1}}).numbers() == Numbers{0, 0, 0});
  CHECK(same(rig.run("mean", {&x}).numbers(), {kNaN}));
  CHECK(rig.run("max", {&x}, {.axes = Dims{0}}).shape == Dims{0});
}

}  // namespace
}  // namespace opchain::testing
