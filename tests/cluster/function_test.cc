// Composite ops and gradients through the C++ interface. tests/python has the property tests.
#include <thread>

#include "tests/cluster/cluster_test.h"

namespace {

using oc::Tensor;

struct Layer {
  auto tensors() { return std::tie(weight, bias); }

  Tensor weight;
  Tensor bias;
};

Tensor vector_of(const Floats& values, const TestCluster& test) {
  return oc::asarray(values, test.devices[0]);
}

TEST_CASE("a function is traced once for each signature, and each call is one op") {
  const TestCluster test(2, {.delayed = GENERATE(false, true)});
  int traces = 0;
  const auto scaled = oc::function([&](const Tensor& x, const Tensor& factor) {
    ++traces;
    return oc::cumulative_sum((x * factor) + 1);
  });
  const Tensor x = vector_of({1, 2}, test);
  CHECK(floats(scaled(x, 2.0)) == Floats{3, 8});
  test.cluster.sync();
  const std::uint64_t before = test.workers[0]->usage().ended_ops;
  CHECK(floats(scaled(x, 3.0)) == Floats{4, 11});
  CHECK(test.workers[0]->usage().ended_ops == before + 2);
  CHECK(traces == 1);

  CHECK(floats(scaled(x[oc::Slice{.step = -1}], 3.0)) == Floats{7, 11});
  CHECK(traces == 1);
  CHECK(floats(scaled(x, x)) == Floats{2, 7});
  CHECK(floats(scaled(x.to_device(test.devices[1]), 2.0)) == Floats{3, 8});
  CHECK(traces == 3);
  CHECK_THAT(scaled.graph(x, 1.0), Contains("= cumulative_sum("));
  CHECK_THROWS_WITH(scaled(x, x.to_device(test.devices[1])), Contains("to_device"));
}

TEST_CASE("functions take and give trees, nest and capture") {
  const TestCluster test(1);
  const Tensor x = vector_of({1, 2}, test);
  const auto inner = oc::function([&](const Layer& layer, const Tensor& scale) {
    return (layer.bias ? (x * layer.weight) + layer.bias : x * layer.weight) * scale;
  });
  const auto outer = oc::function([&](const std::map<std::string, Layer>& layers) {
    std::vector<std::optional<Tensor>> results{std::nullopt};
    for (const auto& [name, layer] : layers) results.emplace_back(inner(layer, 10));
    return std::pair(results, x);
  });
  const auto [results, same] = outer(std::map<std::string, Layer>{{"a", {x, x}}, {"b", {x, {}}}});
  REQUIRE(results.size() == 3);
  CHECK(!results[0]);
  CHECK(floats(*results[1]) == Floats{20, 60});
  CHECK(floats(*results[2]) == Floats{10, 40});
  CHECK(floats(same) == Floats{1, 2});
}

TEST_CASE("a moved argument is reused, and a graph goes with its last handle") {
  const TestCluster test(1);
  {
    const auto step = oc::function([](const Tensor& x) { return oc::update((x * 2) + 1, {0}, 0); });
    Tensor x = mebibytes(8, test.devices[0]);
    for (int n = 0; n < 3; ++n) x = step(std::move(x));
    CHECK(oc::max(x).item<std::uint8_t>() == 15);
    CHECK(test.workers[0]->usage().peak_bytes < 9 * kMiB);
  }
  CHECK(eventually([&] { return test.workers[0]->usage().objects == 0; }));
}

TEST_CASE("a failure in a function reaches only what depends on it, and skips later effects") {
  const TestCluster test(1, {.delayed = GENERATE(false, true)});
  const auto divided = oc::function(
      [](const Tensor& x, const Tensor& y) {
        oc::publish("before", x);
        const Tensor quotient = oc::floor_divide(x, y);
        oc::publish("after", x);
        const Tensor doubled = x * 2;
        return std::pair(doubled + quotient, doubled);
      },
      "divided");
  const oc::Device device = test.devices[0];
  const auto [bad, good] = divided(oc::arange(3, device), 0);
  CHECK(ints(good) == Ints{0, 2, 4});
  CHECK_THROWS_WITH(ints(bad),
                    Contains("floor_divide(int64(3,), int64()) in divided on worker w1"));
  CHECK(error_of([&] { test.cluster.sync(); }).code() == ErrorCode::kSkipped);
  CHECK(ints(device.lookup("before")) == Ints{0, 1, 2});
  CHECK(error_of([&] { ints(device.lookup("after")); }).code() == ErrorCode::kNotFound);
}

TEST_CASE("an early result is usable while a loop runs on, until that is cancelled") {
  const TestCluster test(1, {.delayed = GENERATE(false, true)});
  const auto endless = oc::function([](const Tensor& x) {
    const Tensor early = x + 1;
    const auto always = [](const Tensor& now) { return oc::all(now == now); };
    return std::pair(early, oc::while_loop(always, [](const Tensor& now) { return -now; }, x));
  });
  const Tensor x = vector_of({1, 2}, test);
  for (int round = 0; round < 2; ++round) {
    const oc::Scope scope;
    const auto results = scope.run([&] { return endless(x); });
    CHECK(floats(results.first * 2) == Floats{4, 6});
    scope.cancel();
    CHECK(error_of([&] { floats(results.second); }).code() == ErrorCode::kCancelled);
  }
  CHECK(eventually([&] { return test.workers[0]->usage().used_bytes == 8; }));
}

TEST_CASE("cond and while_loop count the steps of Collatz's sequence") {
  const TestCluster test(1, {.delayed = GENERATE(false, true)});
  using State = std::pair<Tensor, Tensor>;
  const auto next = [](const State& now) {
    const Tensor& n = now.first;
    return State(oc::cond(
                     n % 2, [&] { return (n * 3) + 1; }, [&] { return oc::floor_divide(n, 2); }),
                 now.second + 1);
  };
  const State start(oc::full({}, 27, test.devices[0]), oc::full({}, 0, test.devices[0]));
  const State end = oc::while_loop([](const State& now) { return now.first != 1; }, next, start);
  CHECK(end.second.item<std::int64_t>() == 111);
}

TEST_CASE("a trace that reads a value, or leaks one, gets an error and leaves all usable") {
  const TestCluster test(1);
  const Tensor x = vector_of({1}, test);
  Tensor leaked;
  const auto reading = oc::function([&](const Tensor& given) {
    leaked = given * 2;
    return given * leaked.item<float>();
  });
  CHECK_THROWS_WITH(reading(x), Contains("can't read a tensor's value"));
  CHECK_THROWS_WITH(leaked + 1, Contains("no value outside that trace"));
  CHECK_THROWS_WITH(leaked.fetch(), Contains("no value outside that trace"));
  CHECK(floats(x + 1) == Floats{2});
}

TEST_CASE("threads share a function") {
  const TestCluster test(1, {.delayed = true});
  const auto step = oc::function([](const Tensor& x, const Tensor& by) { return oc::sum(x + by); });
  std::array<std::int64_t, 4> totals{};
  {
    std::array<std::jthread, 4> threads;
    for (std::size_t t = 0; t < threads.size(); ++t) {
      threads[t] = std::jthread([&, t] {
        Tensor x = oc::full({}, 0, test.devices[0]);
        for (int n = 0; n < 100; ++n) x = step(std::move(x), t);
        totals[t] = x.item<std::int64_t>();
      });
    }
  }
  CHECK(totals == std::array<std::int64_t, 4>{0, 100, 200, 300});
}

TEST_CASE("gradients have the structure of their argument, to any order") {
  const TestCluster test(1);
  const Tensor x = vector_of({1, 2}, test);
  const auto loss = [](const Layer& layer, const Tensor& input) {
    return oc::sum(oc::square((input * layer.weight) + oc::stop_gradient(layer.bias)));
  };
  const auto [value, gradient] = oc::function(oc::value_and_grad(loss))(Layer{x, x}, x);
  CHECK(value.item<float>() == 40);
  CHECK(floats(gradient.weight) == Floats{4, 24});
  CHECK(floats(gradient.bias) == Floats{0, 0});

  const auto cube = [](const Tensor& v) { return v * v * v; };
  CHECK(oc::grad(oc::grad(cube))(x[1]).item<float>() == 12);
  const auto [cubes, pull_back] = oc::vjp(cube, x);
  CHECK(floats(cubes) == Floats{1, 8});
  CHECK(floats(pull_back(x)) == Floats{3, 24});

  const auto straight_through = oc::custom_vjp(
      [](const Tensor& v) { return oc::floor(v); },
      [](const Tensor& /*v*/, const Tensor& /*y*/, const Tensor& cotangent) { return cotangent; });
  const auto rounded = [&](const Tensor& v) { return oc::sum(cube(straight_through(v + 0.5))); };
  CHECK(floats(oc::grad(rounded)(x)) == Floats{3, 12});
  CHECK_THROWS_WITH(oc::grad(cube)(x), Contains("one float"));
}

}  // namespace
