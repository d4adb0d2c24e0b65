// The ops, transfers and storage reuse, through the public API.
#include <array>
#include <cmath>
#include <limits>
#include <thread>

#include "tests/cluster/cluster_test.h"

TEST_CASE("every op of the C++ API reaches its kernel with its arguments") {
  const TestCluster test(1, {.delayed = GENERATE(false, true)});
  const oc::Device& d = test.devices[0];
  const oc::Tensor x = oc::asarray(Ints{1, -2, 3, 4, 5, -6}, {2, 3}, d);
  const oc::Tensor y = oc::asarray(Ints{2, 2, 3}, d);
  const auto flags = [](const oc::Tensor& t) { return ints(oc::astype(t, DType::kInt64)); };

  CHECK(ints(oc::full({2}, 7, d)) == Ints{7, 7});
  CHECK(floats(oc::zeros({2}, DType::kFloat32, d)) == Floats{0, 0});
  CHECK(ints(oc::arange(3, d)) == Ints{0, 1, 2});
  CHECK(floats(oc::arange(5, 0, -2, DType::kFloat32, d)) == Floats{5, 3, 1});
  CHECK(floats(oc::linspace(0, 1, 3, DType::kFloat32, d)) == Floats{0, 0.5, 1});
  CHECK(ints(oc::eye(2, 3, 1, DType::kInt64, d)) == Ints{0, 1, 0, 0, 0, 1});

  CHECK(ints(x + y) == Ints{3, 0, 6, 6, 7, -3});
  CHECK(ints(10 - y) == Ints{8, 8, 7});
  CHECK(ints(-y * y) == Ints{-4, -4, -9});
  CHECK((y / 2).fetch<double>().get() == std::vector{1.0, 1.0, 1.5});
  CHECK(ints(x % y) == Ints{1, 0, 0, 0, 1, 0});
  CHECK(ints(oc::maximum(x, y)) == Ints{2, 2, 3, 4, 5, 3});
  CHECK(ints(oc::minimum(y, 2)) == Ints{2, 2, 2});
  CHECK(ints(oc::clip(x, -1, 4)) == Ints{1, -1, 3, 4, 4, -1});
  CHECK(ints(oc::square(oc::abs(x[0]))) == Ints{1, 4, 9});
  CHECK((y == 2).fetch<bool>().get() == std::vector{true, true, false});
  CHECK(flags(y != 2) == Ints{0, 0, 1});
  CHECK(flags(x[0] < y) == Ints{1, 1, 0});
  CHECK(flags(x[0] <= y) == Ints{1, 1, 1});
  CHECK(flags(y > x[0]) == Ints{1, 1, 0});
  CHECK(flags(x[0] >= y) == Ints{0, 0, 1});
  CHECK(flags(oc::logical_and(x[0] > 0, y == 2)) == Ints{1, 0, 0});
  CHECK(flags(oc::logical_not(oc::logical_or(x[0] < 0, y == 3))) == Ints{1, 0, 0});
  CHECK(ints(oc::where(x > 0, x, 0)) == Ints{1, 0, 3, 4, 5, 0});

  const oc::Tensor two = oc::full({}, 2.0, d);
  CHECK(oc::exp(two).item<double>() == Approx(std::exp(2.0)));
  CHECK(oc::log(two).item<double>() == Approx(std::log(2.0)));
  CHECK(oc::sqrt(two).item<double>() == std::sqrt(2.0));
  CHECK(oc::tanh(two).item<double>() == Approx(std::tanh(2.0)));

  CHECK(ints(oc::reshape(oc::matrix_transpose(x), {-1})) == Ints{1, 4, -2, 5, 3, -6});
  CHECK(oc::permute_dims(oc::expand_dims(x, -1), {2, 0, 1}).shape() == oc::Shape{1, 2, 3});
  CHECK(oc::squeeze(x[{oc::kNewAxis}], 0).shape() == oc::Shape{2, 3});
  CHECK(ints(oc::broadcast_to(y, {2, 3})) == Ints{2, 2, 3, 2, 2, 3});
  CHECK(ints(oc::copy(oc::flip(x, 1))) == Ints{3, -2, 1, -6, 5, 4});
  CHECK(ints(x[{oc::kEllipsis, oc::Slice{.step = -2}}]) == Ints{3, 1, -6, 4});
  CHECK(ints(oc::concat({x, x[{oc::Slice{}, oc::Slice{0, 1}}]}, 1)) ==
        Ints{1, -2, 3, 1, 4, 5, -6, 4});
  CHECK(ints(oc::take(x, y - 2, 1)) == Ints{1, 1, -2, 4, 4, 5});

  CHECK(oc::sum(x).item<std::int64_t>() == 5);
  CHECK(oc::sum(x, {0, 1}, true, DType::kFloat32).shape() == oc::Shape{1, 1});
  CHECK(oc::mean(x, 0).fetch<double>().get() == std::vector{2.5, 1.5, -1.5});
  CHECK(ints(oc::min(x, -1)) == Ints{-2, -6});
  CHECK(ints(oc::max(x, 0)) == Ints{4, 5, 3});
  CHECK(ints(oc::argmin(x, 1)) == Ints{1, 2});
  CHECK(oc::argmax(x).item<std::int64_t>() == 4);
  CHECK(ints(oc::matmul(x, y)) == Ints{7, 0});
  test.cluster.sync();
}

TEST_CASE("a bad call throws where it is made, and leaves its operands and chain intact") {
  const TestCluster test(2);
  oc::Tensor x = oc::asarray(Floats{1, 2, 3}, test.devices[0]);
  const oc::Tensor wide = oc::zeros({2, 4}, DType::kFloat32, test.devices[0]);

  const oc::Error error = error_of([&] { x += wide; });
  CHECK(error.code() == ErrorCode::kInvalidArgument);
  CHECK_THAT(error.what(), Catch::StartsWith("add(float32(3,), float32(2, 4))"));
  CHECK_THROWS_WITH(x + x.to_device(test.devices[1]), Contains("to_device"));
  CHECK_THROWS_WITH(x.fetch<double>(), Contains("float32, not float64"));
  CHECK_THROWS_WITH(x.item<float>(), Contains("3 elements"));
  CHECK_THROWS_WITH(oc::Tensor() + 1, Contains("empty"));
  CHECK_THROWS_WITH(oc::asarray(Floats{1}, {2}, test.devices[0]), Contains("float32(2,)"));
  CHECK_THROWS_WITH(oc::publish("\xff", x), Contains("UTF-8"));

  CHECK(floats(x + 1) == Floats{2, 3, 4});
  test.cluster.sync();
}

TEST_CASE("NaN wins in maximum, minimum and clip", "[K1]") {
  const TestCluster test(1);
  for (const std::size_t length : {1, 17, 1025}) {
    // Row n has its NaN at position n.
    const auto n = static_cast<std::int64_t>(length);
    const oc::Tensor diagonal = oc::eye(n, n, 0, DType::kBool, test.devices[0]);
    const oc::Tensor plain = oc::ones({n, n}, DType::kFloat32, test.devices[0]);
    const oc::Tensor holed = oc::where(diagonal, std::nanf(""), plain);
    for (const oc::Tensor& result :
         {oc::maximum(holed, plain), oc::maximum(plain, holed), oc::minimum(holed, plain),
          oc::minimum(plain, holed), oc::clip(holed, plain, plain), oc::clip(plain, holed, plain),
          oc::clip(plain, plain, holed)}) {
      const Floats values = floats(result);
      std::size_t wrong = 0;
      for (std::size_t i = 0; i < values.size(); ++i) {
        wrong += (i % (length + 1) == 0 ? std::isnan(values[i]) : values[i] == 1) ? 0 : 1;
      }
      CHECK(wrong == 0);
    }
  }
}

TEST_CASE("a product is rounded before it is added", "[K3]") {
  const TestCluster test(1);
  const oc::Tensor a = oc::full({33}, 1 + 0x1p-12, DType::kFloat32, test.devices[0]);
  CHECK(floats(a * a - (1 + 0x1p-11)) == Floats(33, 0));
}

TEST_CASE("integer division and take fail their own op, or follow NumPy", "[K6]") {
  const TestCluster test(1);
  constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
  const oc::Tensor x = oc::asarray(Ints{kLowest, -7}, test.devices[0]);
  const oc::Tensor by_zero = oc::floor_divide(x, 0);
  const oc::Tensor outside = oc::take(x, oc::asarray(Ints{0, 2}, test.devices[0]));

  CHECK(ints(oc::floor_divide(x, oc::asarray(Ints{-1, 2}, test.devices[0]))) == Ints{kLowest, -4});
  CHECK(error_of([&] { ints(by_zero); }).code() == ErrorCode::kFailed);
  CHECK(error_of([&] { ints(outside); }).op() == "take");
}

TEST_CASE("tensors of any size and layout survive upload, transfer and fetch") {
  const TestCluster test(2, {.tcp = GENERATE(true, false)});
  for (const std::int64_t rows : {0, 1, 10'922, 10'923, 700'001}) {
    const Ints values = iota(rows * 3);
    const oc::Tensor x = oc::asarray(values, {rows, 3}, test.devices[0]);
    const oc::Tensor moved = oc::flip(oc::matrix_transpose(x)).to_device(test.devices[1]);
    CHECK(moved.device() == test.devices[1]);
    CHECK(moved.shape() == oc::Shape{3, rows});
    const bool same = ints(oc::matrix_transpose(oc::flip(moved))) == values;
    CHECK(same);
  }
  CHECK(test.workers[0]->becomes_empty());
  CHECK(test.workers[1]->becomes_empty());
}

TEST_CASE("a tensor of more than 2^32 bytes moves and is fetched whole", "[heavy]") {
  const TestCluster test(2, {.flags = {"--memory-limit=5GiB"}});
  // Sanitizers multiply the memory that this takes.
  const std::int64_t rows = kSanitized ? 257 : 65'537;
  const oc::Tensor column = oc::astype(oc::arange(rows, test.devices[0]) % 251, DType::kUInt8);
  const oc::Tensor moved =
      oc::broadcast_to(oc::expand_dims(column, 1), {rows, 65'536}).to_device(test.devices[1]);
  const std::vector<std::uint8_t> bytes = moved.fetch<std::uint8_t>().get();
  REQUIRE(std::ssize(bytes) == rows * 65'536);
  std::int64_t wrong = 0;
  for (std::int64_t row = 0; row < rows; ++row) {
    wrong +=
        bytes[row * 65'536] == row % 251 && bytes[(row * 65'536) + 65'535] == row % 251 ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("an upload has taken its copy when it returns") {
  const TestCluster test(1);
  Ints values = iota(GENERATE(4, 1'000'000));
  const oc::Tensor x = oc::asarray(values, test.devices[0]);
  std::ranges::fill(values, -1);
  x.fetch(std::span(values)).get();
  const bool same = values == iota(values.size());
  CHECK(same);
}

TEST_CASE("bools from outside are 0 or 1") {
  const TestCluster test(1);
  const std::array bytes = {std::byte{0}, std::byte{2}, std::byte{255}};
  const oc::Tensor flags = oc::from_bytes(bytes, DType::kBool, {3}, test.devices[0]);
  CHECK(oc::sum(flags).item<std::int64_t>() == 2);
  CHECK(oc::asarray(std::vector{true, false}, test.devices[0]).fetch<bool>().get() ==
        std::vector{true, false});
}

TEST_CASE("x += y runs in place, within memory for one x", "[heavy]") {
  const bool fused = GENERATE(false, true);
  const TestCluster test(
      1, {.flags = {"--memory-limit=12MiB", fused ? "--fusion=hot" : "--fusion=off"}});
  oc::Tensor x = mebibytes(8, test.devices[0]);
  for (int step = 0; step < 100; ++step) x += 1;
  CHECK(oc::max(x).item<std::uint8_t>() == 101);
  if (!fused) CHECK(test.workers[0]->usage().in_place_ops == 100);
}

TEST_CASE("storage that anything else holds is never written") {
  const TestCluster test(2, {.delayed = GENERATE(false, true)});
  const auto fresh = [&] { return oc::arange(100'000, test.devices[0]); };
  const auto unchanged = [](const Ints& values) { return values == iota(100'000); };
  oc::Tensor x = fresh();

  SECTION("another handle") {
    const oc::Tensor other = x;
    x += 1;
    CHECK(unchanged(ints(other)));
  }
  SECTION("a view") {
    const oc::Tensor view = oc::reshape(x, {2, -1});
    x += 1;
    CHECK(unchanged(ints(view)));
  }
  SECTION("a publication") {
    oc::publish("x", x);
    x += 1;
    CHECK(unchanged(ints(test.cluster.lookup("x"))));
  }
  SECTION("a transfer") {
    const oc::Tensor moved = x.to_device(test.devices[1]);
    x += 1;
    CHECK(unchanged(ints(moved)));
  }
  SECTION("a fetch") {
    const oc::Future<Ints> values = x.fetch<std::int64_t>();
    x += 1;
    CHECK(unchanged(values.get()));
  }
  SECTION("an op that waits on another chain") {
    const oc::Tensor copy = oc::Scope().run([&] {
      slow_op(test.devices[0], 100ms);
      return x + 0;
    });
    x += 1;
    CHECK(unchanged(ints(copy)));
  }
  CHECK(x[-1].item<std::int64_t>() == 100'000);
}

TEST_CASE("a published tensor outlives its session until it is unpublished") {
  const WorkerProcess worker;
  {
    const oc::Cluster publisher = worker.connect();
    oc::publish("weights", oc::arange(4, devices_under_test(publisher)[0]) * 2);
  }
  const oc::Cluster reader = worker.connect();
  oc::Tensor weights = reader.lookup("weights");
  CHECK(weights.shape() == oc::Shape{4});

  devices_under_test(reader)[0].unpublish("weights").get();
  CHECK(error_of([&] { reader.lookup("weights"); }).code() == ErrorCode::kNotFound);
  // Its pages are the publisher's, even now.
  const std::uint64_t in_place = worker.usage().in_place_ops;
  weights += 1;
  CHECK(ints(weights) == Ints{1, 3, 5, 7});
  CHECK(worker.usage().in_place_ops == in_place);
  weights = {};
  CHECK(worker.becomes_empty());
  reader.close();
}

TEST_CASE("ops run without anyone waiting for them") {
  const TestCluster test(1);
  for (std::uint64_t ops = 1; ops <= 3; ++ops) {
    const oc::Tensor x = oc::arange(4, test.devices[0]);
    CHECK(eventually([&] { return test.workers[0]->usage().ended_ops == ops; }, 5s));
  }
}

TEST_CASE("threads share a cluster and its tensors, and their chains end with them") {
  const TestCluster test(2);
  const oc::Tensor shared = oc::ones({8}, DType::kInt64, test.devices[0]);
  std::array<Ints, 6> results;
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (std::size_t t = 0; t < results.size(); ++t) {
      threads.emplace_back([&, t] {
        oc::Tensor x = shared * t;
        for (int step = 1; step <= 3000; ++step) {
          x = x + shared;
          if (step % 1000 == 0) x = x.to_device(test.devices[1]).to_device(test.devices[0]);
        }
        results[t] = ints(x);
      });
    }
  }
  for (std::size_t t = 0; t < results.size(); ++t) CHECK(results[t] == Ints(8, 3000 + t));
  CHECK(eventually([&] { return test.workers[0]->usage().chains == 1; }));
  CHECK(eventually([&] { return test.workers[1]->usage().chains == 0; }));
}
