// Custom ops, from a well-behaved plugin and from one that isn't.
#include "tests/cluster/cluster_test.h"
#include "tests/support/built.h"

namespace {

WorkerSetup with_plugins(bool delayed = false) {
  return {.flags = {"--plugins", built("lib/libtest_plugin.so"), "--plugins",
                    built("lib/libunruly_plugin.so")},
          .delayed = delayed};
}

oc::Tensor median(const oc::Tensor& x) {
  return oc::custom_op("example.running_median", {x}, {3})[0];
}

TEST_CASE("a custom op runs on any strides, by itself and in a function", "[cpu]") {
  const TestCluster test(1, with_plugins(GENERATE(false, true)));
  const oc::Tensor x = oc::asarray(Floats{1, 9, 2, 8, 3, 0}, test.devices[0]);
  CHECK(median(x).shape() == oc::Shape{4});
  CHECK(floats(median(x)) == Floats{2, 8, 3, 3});
  CHECK(floats(median(oc::flip(x))) == Floats{3, 3, 8, 2});

  const auto counted = oc::function([](const oc::Tensor& x, const oc::Tensor& high) {
    return oc::custom_op("example.histogram", {median(x) * 2, 0.0, high}, {2});
  });
  CHECK(ints(counted(x, 10.0)[0]) == Ints{1, 2});
  CHECK(ints(counted(x, 10.0)[1]) == Ints{1});
  CHECK(ints(counted(x, 20.0)[0]) == Ints{3, 1});
  test.cluster.sync();
}

TEST_CASE("a worker lists its custom ops, and a call of another says which it has", "[cpu]") {
  const TestCluster test(1, with_plugins());
  const oc::CustomOpInfo first = test.devices[0].custom_ops().at(0);
  CHECK(std::tie(first.name, first.inputs, first.outputs) == std::tuple("example.histogram", 3, 2));
  const oc::Tensor x = oc::ones({3}, DType::kFloat32, test.devices[0]);
  CHECK_THROWS_WITH(oc::custom_op("example.mode", {x}), Contains("example.running_median"));
  CHECK_THROWS_WITH(oc::custom_op("example.histogram", {x}), Contains("takes 3 inputs, not 1"));
}

TEST_CASE("a custom op's own errors fail its outputs alone", "[cpu]") {
  const TestCluster test(1, with_plugins());
  const oc::Tensor x = oc::asarray(Floats{1, NAN, 2}, test.devices[0]);
  const oc::Error failed = error_of([&] { floats(median(x) + 1); });
  CHECK(failed.code() == ErrorCode::kFailed);
  CHECK_THAT(failed.what(), Contains("example.running_median(float32(3,)) on worker w1: NaN"));

  const oc::Tensor wrong = oc::astype(x, DType::kFloat64);
  CHECK_THROWS_WITH(median(wrong).shape(), Contains("takes a vector of float32"));
  CHECK_THROWS_WITH(oc::function(median)(wrong), Contains("takes a vector of float32"));
  CHECK(floats(median(oc::ones_like(x))) == Floats{1});
  test.cluster.sync();
}

TEST_CASE("a shape function's mistakes are errors, and a long custom op can be cancelled",
          "[cpu]") {
  const TestCluster test(1, with_plugins());
  const auto run = [&](const char* name) {
    return oc::custom_op(name, {}, {}, test.devices[0])[0];
  };
  CHECK_THROWS_WITH(run("unruly.forgetful").fetch().get(), Contains("no valid dtype and shape"));
  CHECK_THROWS_WITH(run("unruly.negative").fetch().get(), Contains("negative"));
  CHECK(error_of([&] { run("unruly.greedy").fetch().get(); }).code() == ErrorCode::kOutOfMemory);

  const oc::Scope scope;
  const oc::Tensor endless = scope.run([&] { return run("unruly.endless"); });
  CHECK(endless.dtype() == DType::kInt8);
  scope.cancel();
  CHECK(error_of([&] { endless.fetch().get(); }).code() == ErrorCode::kCancelled);
}

TEST_CASE("a custom op runs in order on a GPU's stream, and only on its kind of device", "[gpu]") {
  const TestCluster test(1, with_plugins());
  const oc::Device gpu = test.devices[0], cpu = test.cluster.devices()[0];
  const auto copy_between_ops = [](const oc::Device& device) {
    const oc::Tensor x = oc::ones({}, DType::kInt8, device) + 4;
    return ints(oc::astype(oc::custom_op("unruly.on_gpu", {x})[0] * 2, DType::kInt64));
  };
  CHECK(copy_between_ops(gpu) == Ints{10});
  CHECK_THROWS_WITH(copy_between_ops(cpu), Contains("for cuda devices, and not for cpu:0"));
  CHECK_THROWS_WITH(floats(median(oc::ones({3}, DType::kFloat32, gpu))),
                    Contains("for cpu devices, and not for cuda:0"));
}

TEST_CASE("a worker refuses to start with an unfit plugin, and says why", "[cpu]") {
  const auto [fault, path, message] = GENERATE(table<std::string, std::string, std::string>({
      {"version", built("lib/libunruly_plugin.so"), "version 2 of the plugin interface"},
      {"name", built("lib/libunruly_plugin.so"), "\"add\" is not a name like"},
      {"twice", built("lib/libunruly_plugin.so"), "unruly.negative is defined twice"},
      {"device", built("lib/libunruly_plugin.so"), "\"tpu\" device"},
      {"function", built("lib/libunruly_plugin.so"), "lacks"},
      {"", "/nowhere.so", "No such file"},
  }));
  const Scratch folder;
  const Finished worker =
      run({built("bin/opchaind"), "--listen", "unix:" + (folder / "w"), "--plugins", path},
          {"UNRULY=" + fault});
  CHECK(worker.status == 1);
  CHECK_THAT(worker.err, Contains(path) && Contains(message));
}

}  // namespace
