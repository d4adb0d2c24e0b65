// A GPU's built-in kernels against the CPU's, whose results the Python tests compare with NumPy's.
// The sizes lie around the kernels' tiles of 2304 elements.
#include "tests/contract/rig.h"

namespace opchain::testing {
namespace {

using enum DType;

class Pair {
 public:
  Random random{Catch::rngSeed()};
  Rig gpu{make_device("cuda")};

  Array any(DType dtype, const Dims& shape) {
    return random.strided({dtype, shape}, [&] { return random.any_value(dtype); });
  }
  Array between(DType dtype, const Dims& shape, std::int64_t low, std::int64_t high) {
    return random.strided({dtype, shape},
                          [&] { return cast(random.between(low, high), Kind::kInteger, dtype); });
  }

  // Both give the same values, or fail alike. Each works on its own copy of `into`.
  Status compare(std::string_view op, const std::vector<const Array*>& inputs,
                 const Attributes& attributes = {}, const Array* into = nullptr) {
    INFO(describe_call(op, attributes,
                       std::vector<const TensorSpec*>(inputs.begin(), inputs.end())));
    const auto run = [&](Rig& rig) {
      if (into == nullptr) return rig.attempt(op, inputs, attributes);
      const Array own = array(into->dtype, into->shape, into->numbers());
      return Pending(*rig.stream, op, inputs, attributes, &own).wait();
    };
    const Result<Array> wanted = run(cpu_);
    const Result<Array> got = run(gpu);
    const auto message = [](const Status& status) { return status.ok() ? "" : status.message(); };
    REQUIRE(message(got.status()) == message(wanted.status()));
    if (got.ok()) REQUIRE(same(got->numbers(), wanted->numbers()));
    return got.status();
  }

 private:
  Rig cpu_{make_device("cpu")};
};

TEST_CASE("a GPU rounds and saturates ranges as the CPU does", "[gpu]") {
  Pair pair;
  for (const DType dtype : all_dtypes()) {
    for (const double end : {300.7, 1e5, 1e20}) {
      CHECK(pair.compare("linspace", {}, {.dtype = dtype, .shape = {301}, .scalars = {-end, end}})
                .ok());
    }
    CHECK(pair.compare("eye", {}, {.dtype = dtype, .shape = {5, 3}, .scalars = {-1}}).ok());
    if (dtype == kBool) continue;
    CHECK(pair.compare("arange", {}, {.dtype = dtype, .scalars = {-0.0, -300, -1.3}}).ok());
  }
}

TEST_CASE("a GPU sorts and searches as the CPU does", "[gpu]") {
  Pair pair;
  const auto check = [&](DType dtype, const Dims& shape) {
    const Array x = pair.any(dtype, shape);
    for (const char* op : {"sort", "argsort"}) {
      CHECK(pair.compare(op, {&x}, {.descending = pair.random.between(0, 1) == 0}).ok());
    }
  };
  for (const DType dtype : all_dtypes()) {
    check(dtype, pair.random.shape(pair.random.between(1, 3), 3000));
    const Array unsorted = pair.any(dtype, {pair.random.between(0, 300)});
    const Array sorted = pair.gpu.run("sort", {&unsorted});
    const Array values = pair.any(dtype, {7, 41});
    for (const bool right : {false, true}) {
      CHECK(pair.compare("searchsorted", {&sorted, &values}, {.right = right}).ok());
    }
  }
  for (const Dims& shape :
       std::vector<Dims>{{700, 2}, {3, 1153}, {2304}, {2, 2305}, {2, 7000}, {12'001}}) {
    check(pair.random.pick<DType>({kUInt8, kBFloat16, kFloat32}), shape);
    check(pair.random.pick<DType>({kInt64, kFloat64}), shape);
  }
}

TEST_CASE("a GPU scans as the CPU does, where the order of additions doesn't matter", "[gpu]") {
  Pair pair;
  const auto check = [&](DType dtype, const Dims& shape, std::int64_t axis) {
    const Array terms = pair.between(dtype, shape, -3, 3);
    CHECK(pair.compare("cumulative_sum", {&terms}, {.axes = Dims{axis}}).ok());
    const Array factors = pair.random.strided({dtype, shape}, [&] {
      const Number odd =
          pair.random.pick<Number>({-1, 1, kind_of(dtype) == Kind::kReal ? 1.L : 3.L});
      return cast(odd, Kind::kInteger, dtype);
    });
    CHECK(pair.compare("cumulative_prod", {&factors}, {.axes = Dims{axis}}).ok());
  };
  for (const DType dtype : all_dtypes()) {
    check(dtype, pair.random.shape(3, 3000), pair.random.between(0, 2));
    check(dtype, {2, 2500}, 1);
  }
  check(kInt64, {2, 17'000, 2}, 1);
  check(kFloat32, {310'000}, 0);
  const Array zeros = array(kFloat32, Numbers(2400, -0.0L));
  CHECK(pair.compare("cumulative_sum", {&zeros}, {.axes = Dims{0}}).ok());
}

TEST_CASE("a GPU finds positions, and refuses bad counts, as the CPU does", "[gpu]") {
  Pair pair;
  for (const DType dtype : {kBool, kInt8, kUInt16, kInt64}) {
    for (const Dims& shape : std::vector<Dims>{{}, {0}, {5, 7}, {70, 71}}) {
      const Array counts = pair.between(dtype, shape, 0, 2);
      Number sum = 0;
      for (const Number count : counts.numbers()) sum += count;
      const Array into = allocate({kInt64, {static_cast<std::int64_t>(sum)}});
      CHECK(pair.compare("positions", {&counts}, {}, &into).ok());
    }
  }
  const Array into = allocate({kInt64, {2}});
  for (const Array& counts :
       {array(kInt8, {3, -1}), array(kInt64, {0x1p62, 0x1p62, 0x1p62, 0x1p62, 2})}) {
    CHECK(!pair.compare("positions", {&counts}, {}, &into).ok());
  }
}

TEST_CASE("a GPU scatters to repeated indices in the CPU's order", "[gpu]") {
  Pair pair;
  const auto check = [&](DType dtype, std::int64_t count) {
    const Array x = pair.any(dtype, {2, 5, 4, 3});
    const Array rows = pair.between(kInt16, {count, 1}, -5, 4);
    const Array columns = pair.between(kUInt8, {2}, 0, 3);
    // Sums of these round differently in each order, and stay finite.
    const Array values = pair.random.strided({dtype, {2, count, 2, 3}}, [&] {
      return cast(pair.random.between(-9999, 9999) / 700.0L, Kind::kReal, dtype);
    });
    const Attributes along{.axes = Dims{1}};
    for (const char* op : {"scatter", "scatter_add"}) {
      CHECK(pair.compare(op, {&x, &values, &rows, &columns}, along, &x).ok());
    }
    CHECK(pair.compare("take", {&x, &rows, &columns}, along).ok());
  };
  for (const DType dtype : all_dtypes()) check(dtype, 40);
  check(kFloat32, 0);
  check(kFloat32, 1300);

  const Array x = pair.any(kFloat32, {3, 4});
  const Array one = array(kFloat32, {1});
  const Array good = array(kInt32, {0, 1, 2});
  const Array late = array(kInt32, {0, 7, -9});
  const Array early = array(kUInt8, {4, 0, 0});
  for (const auto& [rows, columns] : {std::pair(&good, &late), std::pair(&late, &early)}) {
    CHECK(!pair.compare("scatter", {&x, &one, rows, columns}, {}, &x).ok());
    CHECK(!pair.compare("take", {&x, rows, columns}).ok());
  }
}

TEST_CASE("a GPU's products keep all the precision of float32", "[gpu]") {
  Pair pair;
  // TF32 has 10 bits of fraction.
  const Array fine = array(kFloat32, {64, 64}, Numbers(4096, 1 + 0x1p-15L));
  const Array ones = array(kFloat32, {64, 64}, Numbers(4096, 1));
  CHECK(pair.compare("matmul", {&fine, &ones}).ok());
  // A partial sum in 16 bits would lose the ones between the first term and the last.
  for (const DType dtype : {kFloat16, kBFloat16}) {
    Numbers terms(250, 1);
    terms.front() = 0x1p15L;
    terms.back() = -0x1p15L;
    const Array row = array(dtype, terms);
    const Array column = array(dtype, Numbers(250, 1));
    CHECK(pair.gpu.run("matmul", {&row, &column}).numbers() == Numbers{248});
  }
}

TEST_CASE("a GPU's products have the same bits at any alignment", "[gpu]") {
  Pair pair;
  Numbers values(64 * 64);
  for (Number& value : values) value = pair.random.between(-99'999, 99'999) / 7001.0L;
  const auto square_at = [&](std::int64_t offset) {
    Numbers padded(values.size() + 4);
    std::ranges::copy(values, padded.begin() + offset);
    const Array flat =
        view("index", array(kFloat32, padded), {.index = {Slice{offset, offset + 4096}}});
    const Array x = view("reshape", flat, {.shape = {64, 64}});
    return pair.gpu.run("matmul", {&x, &x}).numbers();
  };
  CHECK(same(square_at(1), square_at(0)));
  CHECK(same(square_at(2), square_at(0)));
}

TEST_CASE("a GPU multiplies what cuBLASLt doesn't, over several tiles", "[gpu]") {
  Pair pair;
  const auto check = [&](DType dtype, const Dims& left, const Dims& right) {
    const Array a = pair.between(dtype, left, -3, 3);
    const Array b = pair.between(dtype, right, -3, 3);
    CHECK(pair.compare("matmul", {&a, &b}).ok());
  };
  // The simulated library has no algorithm for an inner size of 77.
  for (const DType dtype : {kBool, kInt16, kUInt64, kBFloat16, kFloat64}) {
    check(dtype, {65, 77}, {77, 70});
  }
  check(kFloat32, {3, 1, 4, 6}, {5, 6, 2});
}

}  // namespace
}  // namespace opchain::testing
