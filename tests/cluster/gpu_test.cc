// What sets a GPU apart: it may be absent, it runs behind the host, and it can be lost.
#include <future>

#include "grpc/health/v1/health.grpc.pb.h"
#include "tests/cluster/cluster_test.h"
#include "tests/cluster/raw_session.h"
#include "tests/support/built.h"
#include "tests/support/skip.h"

namespace {

namespace health = grpc::health::v1;
using oc::Tensor;

// A worker whose simulated GPU is paused, or fails, while a file is there.
struct Steered {
  Steered() {
    if (!on_simulator()) skip("only the simulator can be paused or made to fail");
    test.emplace(1, WorkerSetup{.launcher = {"env", "SIMULATED_PAUSE_FILE=" + files / "pause",
                                             "SIMULATED_FAULT_FILE=" + files / "fault"}});
  }
  ~Steered() { resume(); }

  void pause() const { files.write("pause", ""); }
  void resume() const { std::filesystem::remove(files / "pause"); }
  const oc::Device& gpu() const { return test->devices[0]; }
  WorkerProcess& worker() const { return *test->workers[0]; }
  std::string ctl(std::vector<std::string> words) const {
    words.insert(words.begin(), {built("bin/opchainctl"), "--worker", worker().address(),
                                 "--token-file", worker().token_file()});
    return run(words).out;
  }

  Scratch files;
  std::optional<TestCluster> test;
};

TEST_CASE("a worker needs no driver, /dev/shm, environment, home or compiler", "[D4][cpu]") {
  if (run({"unshare", "--map-root-user", "--mount", "true"}).status != 0) {
    skip("mount namespaces are not allowed here");
  }
  const Scratch folder;
  const std::string address = "unix:" + folder / "worker.sock";
  // The variable hides the GPUs of a node that has some.
  Process worker({"unshare", "--map-root-user", "--mount", "sh", "-c",
                  R"(mount -t tmpfs -o ro none /dev/shm && exec env -i CUDA_VISIBLE_DEVICES= "$@")",
                  "sh", built("bin/opchaind"), "--listen", address});
  const oc::Cluster cluster = oc::connect({address}, {.connect_timeout = kPatience});
  CHECK(cluster.gpus().empty());
  const Ints values = iota(kMiB);
  CHECK(ints(oc::maximum(oc::asarray(values, cluster.devices()[0]), 0)) == values);
  CHECK_THAT(run({built("bin/opchainctl"), "--json", "--worker", address, "status"}).out,
             Catch::Matches(R"([^]*"cuda": ?"not used: [^]*)"));
}

TEST_CASE("a worker that must have a GPU doesn't start without it", "[D4]") {
  const Scratch folder;
  const std::string listen = "--listen=unix:" + folder / "worker.sock";
  const Finished hidden = run({built("bin/opchaind"), listen, "--gpus=all"},
                              {"CUDA_VISIBLE_DEVICES=", "SIMULATED_GPUS=0"});
  CHECK(hidden.status == 1);
  CHECK_THAT(hidden.err, Contains("opchaind: gpus: "));
  const Finished missing = run({built("bin/opchaind"), listen, "--gpus=99"});
  CHECK(missing.status == 1);
  if (on_gpu()) CHECK_THAT(missing.err, Contains("there is no GPU 99"));
}

TEST_CASE("a launched worker finds its GPUs, and lists them apart from its CPU", "[gpu]") {
  const oc::Cluster cluster = oc::launch(1);
  REQUIRE(cluster.devices().size() == 1);
  CHECK(cluster.devices()[0].name() == "cpu:0");
  const oc::Device gpu = cluster.gpus().at(0);
  CHECK(gpu.name() == "cuda:0");
  oc::publish("squares", oc::square(oc::arange(3, gpu)));
  cluster.sync();
  CHECK(cluster.lookup("squares").device() == gpu);
  CHECK(ints(cluster.lookup("squares")) == Ints{0, 1, 4});
  CHECK_THROWS_WITH(oc::arange(3, gpu) + oc::arange(3, cluster.devices()[0]),
                    Contains("to_device"));
}

TEST_CASE("a fatal CUDA error loses that GPU alone", "[D9][gpu]") {
  const Steered steered;
  const oc::Cluster& cluster = steered.test->cluster;
  const Tensor on_cpu = oc::arange(3, cluster.devices()[0]);
  const Tensor earlier = oc::arange(3, steered.gpu());
  const Tensor large = mebibytes(2, steered.gpu());
  CHECK(ints(earlier + 1) == Ints{1, 2, 3});
  cluster.sync();
  const RawSession anyone(steered.worker(), "");
  health::Health::Stub stub(anyone.channel);
  const auto context = anyone.context();
  const auto watch = stub.Watch(context.get(), {});
  health::HealthCheckResponse response;
  REQUIRE(watch->Read(&response));
  CHECK(response.status() == health::HealthCheckResponse::SERVING);

  // The op has ended before its kernel fails, and nobody waits for it.
  steered.pause();
  const std::uint64_t ended = steered.worker().usage().ended_ops;
  const Tensor doomed = earlier + 1;
  REQUIRE(eventually([&] { return steered.worker().usage().ended_ops > ended; }));
  steered.files.write("fault", "");
  steered.resume();
  REQUIRE(watch->Read(&response));
  CHECK(response.status() == health::HealthCheckResponse::NOT_SERVING);

  const oc::Error error = error_of([&] { cluster.sync(); });
  CHECK(error.code() == ErrorCode::kDeviceLost);
  CHECK_THAT(error.what(), Contains("cuda:0 is lost") && Contains("ILLEGAL_ADDRESS"));
  CHECK(error_of([&] { ints(doomed); }).code() == ErrorCode::kDeviceLost);
  CHECK(error_of([&] { ints(earlier); }).code() == ErrorCode::kDeviceLost);
  CHECK(error_of([&] { large.fetch<std::uint8_t>().get(); }).code() == ErrorCode::kDeviceLost);
  CHECK(error_of([&] { ints(oc::arange(3, steered.gpu())); }).code() == ErrorCode::kDeviceLost);
  CHECK(error_of([&] { ints(earlier.to_device(on_cpu.device())); }).code() ==
        ErrorCode::kDeviceLost);
  CHECK_THAT(steered.ctl({"status"}), Contains("degraded") && Contains("cuda:0 is lost"));
  CHECK_THAT(steered.ctl({"--json", "object", "list"}), Contains("cuda:0 is lost"));

  CHECK(ints(on_cpu * 2) == Ints{0, 2, 4});
  CHECK(ints(oc::arange(2, steered.worker().connect().devices()[0])) == Ints{0, 1});
  cluster.sync();
}

TEST_CASE("ops end once enqueued, and only fetches and syncs wait for the GPU", "[gpu]") {
  const Steered steered;
  const Tensor first = oc::arange(3, steered.gpu()) + 1;
  steered.test->cluster.sync();
  steered.pause();
  const std::uint64_t before = steered.worker().usage().ended_ops;
  const oc::Scope scope;
  Tensor x = first;
  scope.run([&] {
    for (int n = 0; n < 20; ++n) x = x + 1;
  });
  const Tensor on_another_chain = x + 1;
  REQUIRE(eventually([&] { return steered.worker().usage().ended_ops == before + 21; }));

  const oc::Future<Ints> late = on_another_chain.fetch<std::int64_t>();
  std::future<void> synced = std::async(std::launch::async, [&] { scope.sync(); });
  CHECK(ints(first) == Ints{1, 2, 3});
  CHECK(!late.wait_for(50ms));
  CHECK(synced.wait_for(0s) == std::future_status::timeout);
  // A deadline doesn't wait for it.
  CHECK(error_of([&] { oc::Scope(50ms).run([&] { return ints(x + 1); }); }).code() ==
        ErrorCode::kDeadlineExceeded);
  steered.resume();
  synced.get();
  CHECK(late.get() == Ints{22, 23, 24});
}

TEST_CASE("a chain runs only so far ahead of the GPU, and the rest can be cancelled", "[R9][gpu]") {
  const Steered steered;
  Tensor x = oc::arange(3, steered.gpu()) + 1;
  steered.test->cluster.sync();
  steered.pause();
  const oc::Scope scope;
  scope.run([&] {
    for (int n = 0; n < 3000; ++n) x = x + 1;
  });
  REQUIRE(eventually([&] { return steered.worker().usage().ended_ops >= 400; }));
  CHECK(ints(oc::arange(2, steered.test->cluster.devices()[0])) == Ints{0, 1});
  CHECK(steered.worker().usage().ended_ops < oc::Limits::kMaxLaunchesAhead + 10);
  scope.cancel();
  CHECK(error_of([&] { ints(x); }).code() == ErrorCode::kCancelled);
}

TEST_CASE("only so many chains can go and leave their work behind", "[gpu]") {
  const Steered steered;
  const Tensor x = oc::arange(3, steered.gpu()) + 1;
  steered.test->cluster.sync();
  steered.pause();
  std::vector<Tensor> sums;
  while (sums.size() < 100) sums.push_back(oc::Scope().run([&] { return x + 1; }));
  CHECK(ints(oc::arange(2, steered.test->cluster.devices()[0])) == Ints{0, 1});
  CHECK(eventually([&] { return steered.worker().usage().queued_ops >= 100 - 64; }));
  steered.resume();
  for (const Tensor& sum : sums) CHECK(ints(sum) == Ints{2, 3, 4});
}

TEST_CASE("a sync tells of a loss that cut short the work of a chain that has gone", "[D9][gpu]") {
  const Steered steered;
  const oc::Cluster& cluster = steered.test->cluster;
  const Tensor x = oc::Scope().run([&] { return oc::arange(3, steered.gpu()) + 1; });
  cluster.sync();
  steered.pause();
  const std::uint64_t ended = steered.worker().usage().ended_ops;
  oc::Scope().run([&] { return x + 1; });
  REQUIRE(eventually([&] { return steered.worker().usage().ended_ops > ended; }));
  steered.files.write("fault", "");
  steered.resume();
  REQUIRE(
      eventually([&] { return steered.ctl({"status"}).find("degraded") != std::string::npos; }));
  CHECK(ints(oc::arange(2, cluster.devices()[0])) == Ints{0, 1});
  CHECK(error_of([&] { cluster.sync(); }).code() == ErrorCode::kDeviceLost);
  CHECK_NOTHROW(cluster.sync());
}

TEST_CASE("a function or a group is refused on another device than its own", "[R12][gpu]") {
  const WorkerProcess worker;
  RawSession session(worker);
  REQUIRE(session.open().ok());
  const auto outcome = [&](const std::string& op) {
    const oc::Status status = session.execute("reply: 1 " + op);
    return status.ok() ? "done" : status.message();
  };
  REQUIRE(outcome(R"(name: 'define' outputs: 1 graph { name: 'f' results: 1
      nodes { name: 'full' attributes { scalars { integer: 1 } } } })") == "done");
  CHECK(outcome("name: 'call' inputs: 1 outputs: 2") == "done");
  CHECK_THAT(outcome("name: 'call' device: 1 inputs: 1 outputs: 3"),
             Contains("on device 0, not 1"));

  REQUIRE(outcome(R"(name: 'group.create' device: 1 outputs: 4
      attributes { plan { id: 1 secret: 's' members {} engine: 'builtin' } })") == "done");
  REQUIRE(outcome("name: 'group.join' device: 1 inputs: 4") == "done");
  CHECK_THAT(outcome(R"(name: 'all_reduce' inputs: 2 outputs: 5 turns { group: 4 sequence: 1 }
      attributes { part { group: 4 ranks: 1 } })"),
             Contains("on device 1, not 0"));
}

// The simulator ends the worker if two launches touch a buffer in no order.
TEST_CASE("buffers are reused and shared between chains in stream order", "[gpu]") {
  const TestCluster test(1, {.yaml = GENERATE("", "limits: {pool_bytes: 0}")});
  const std::array<oc::Scope, 3> scopes;
  Tensor x = oc::zeros({500}, DType::kInt64, test.devices[0]);
  Tensor total = oc::zeros({}, DType::kInt64, test.devices[0]);
  for (int round = 0; round < 300; ++round) {
    scopes[round % 3].run([&] { x = std::move(x) + oc::asarray(Ints{1}, test.devices[0]); });
    scopes[round % 2].run([&] { total = total + oc::sum(x * 2); });
  }
  CHECK(total.item<std::int64_t>() == 500 * 300 * 301);
}

TEST_CASE("a hot function replays as a CUDA graph, with new arguments each time", "[gpu]") {
  const TestCluster test(1);
  const auto step = oc::function([](const Tensor& x, const Tensor& rate) {
    return oc::cumulative_sum(oc::sum(oc::matmul(x, x) * rate, 0)) + oc::max(x);
  });
  std::vector<Tensor> results;
  for (int n = 0; n < 30; ++n) {
    results.push_back(step(oc::asarray(Floats{1, 0, 0, 2}, {2, 2}, test.devices[0]), 1.0 * n));
    CHECK(floats(results.back()) == Floats{n + 2.0F, (5 * n) + 2.0F});
  }
  CHECK(floats(results[7]) == Floats{9, 37});
  CHECK(test.workers[0]->usage().graph_replays >= 20);
}

TEST_CASE("an op with more launches than a stream can queue goes in pieces", "[gpu]") {
  const TestCluster test(1);
  const Tensor all = oc::arange(1500, test.devices[0]);
  std::vector<Tensor> parts;
  parts.reserve(1500);
  for (std::int64_t n = 0; n < 1500; ++n) parts.push_back(all[oc::Slice{n, n + 1}]);
  CHECK(ints(oc::concat(parts)) == iota(1500));
}

TEST_CASE("a GPU's memory has its own limit, and each session its quota there", "[R7][R13][gpu]") {
  const TestCluster test(1, {.flags = {"--gpu-memory-limit=3MiB", "--session-quota=2MiB"}});
  const auto first = [](const Tensor& x) { return x[{0, 0}].item<std::uint8_t>(); };
  std::optional held = mebibytes(2, test.devices[0]);
  CHECK(first(mebibytes(2, test.cluster.devices()[0])) == 1);
  CHECK_THROWS_WITH(first(mebibytes(1, test.devices[0])),
                    Contains("quota") && Contains("used 2 MiB"));
  const oc::Cluster other = test.workers[0]->connect();
  CHECK_THROWS_WITH(first(mebibytes(2, other.gpus()[0])), Contains("limit 3 MiB"));
  held.reset();
  test.cluster.sync();
  CHECK(first(mebibytes(2, other.gpus()[0])) == 1);
}

TEST_CASE("an index out of range fails its op, and not the GPU", "[K6][gpu]") {
  const TestCluster test(1);
  const Tensor x = oc::arange(3, test.devices[0]);
  const Tensor far = oc::asarray(Ints{0, std::int64_t{1} << 40}, test.devices[0]);
  CHECK(error_of([&] { ints(oc::take(x, far)); }).cause() == oc::Cause::kIndex);
  CHECK(error_of([&] { ints(oc::scatter(x, {far}, 1)); }).cause() == oc::Cause::kIndex);
  CHECK(error_of([&] { ints(oc::scatter_add(x, {-far}, 1)); }).cause() == oc::Cause::kIndex);
  CHECK(ints(x + 1) == Ints{1, 2, 3});
}

}  // namespace
