// Stalled and broken connections, busy neighbours, and shutdown.
#include <csignal>
#include <thread>

#include "tests/cluster/cluster_test.h"
#include "tests/support/built.h"
#include "tests/support/proxy.h"

namespace {

// Each op changes the result, so one that is lost or repeated shows.
std::vector<Ints> checksums(const oc::Device& device) {
  std::vector<oc::Future<Ints>> futures;
  oc::Tensor x = oc::arange(4, device);
  for (std::int64_t step = 1; step <= 6000; ++step) {
    x = (x * 31 + step) % 1'000'003;
    if (step % 100 == 0) futures.push_back(x.fetch<std::int64_t>());
    if (step % 2000 == 0) {
      const oc::Tensor large = oc::asarray(iota(200'000), {50'000, 4}, device) + x;
      futures.push_back(large.fetch<std::int64_t>());
      x = oc::sum(large, 0);
    }
  }
  std::vector<Ints> results;
  results.reserve(futures.size());
  for (oc::Future<Ints>& future : futures) results.push_back(std::move(future).get());
  return results;
}

}  // namespace

TEST_CASE("a stalled reader or a long op doesn't hold up other clients", "[R8][cpu]") {
  const WorkerProcess worker({.flags = {"--threads=1"}});
  Proxy proxy(worker.address());
  const oc::Cluster hog = oc::connect({proxy.address()}, worker.options());
  const oc::Scope scope;
  if (GENERATE(true, false)) {
    proxy.stall_after(Proxy::kToClient, 32 * kMiB);
    mebibytes(128, hog.devices()[0]).fetch<std::uint8_t>();
    REQUIRE(eventually([&] { return proxy.stalled(Proxy::kToClient); }));
  } else {
    scope.run([&] { slow_op(hog.devices()[0], 600s); });
    REQUIRE(eventually([&] { return worker.usage().ended_ops == 2; }));
  }

  const std::chrono::duration<double> limit = kSanitized ? 10s : 1s;
  CHECK(timed([&] {
          const oc::Cluster other = worker.connect();
          CHECK((oc::full({}, 20, other.devices()[0]) + 1).item<std::int64_t>() == 21);
          CHECK(oc::sum(mebibytes(4, other.devices()[0])).item<std::uint64_t>() == 4 * kMiB);
        }) < limit);
  CHECK(timed([&] {
          const Finished status = run({built("bin/opchainctl"), "--worker", worker.address(),
                                       "--token-file", worker.token_file(), "status"});
          CHECK(status.status == 0);
        }) < limit);
  proxy.stall_after(Proxy::kToClient, INT64_MAX);
  scope.cancel();
}

TEST_CASE("connections cut at random points change no result", "[R10][cpu]") {
  const WorkerProcess worker;
  const std::vector<Ints> unbroken = checksums(worker.connect().devices()[0]);

  Proxy proxy(worker.address());
  const oc::Cluster cluster = oc::connect({proxy.address()}, worker.options());
  proxy.cut_at_random(GENERATE(1, 2, 3), 600'000);
  const oc::Tensor unseen = failing_op(cluster.devices()[0]);
  const bool same = checksums(cluster.devices()[0]) == unbroken;
  CHECK(same);
  CHECK(proxy.cuts() > 10);
  CHECK_THROWS_WITH(cluster.sync(), Contains("floor_divide") && !Contains("also"));
  CHECK(eventually([&] { return worker.usage().objects == 1; }));
}

TEST_CASE("a connection that dies without a word is replaced within the lease", "[cpu]") {
  const WorkerProcess worker;
  Proxy proxy(worker.address());
  const oc::Cluster cluster = oc::connect({proxy.address()}, worker.options(4s));
  const oc::Tensor x = oc::arange(2, cluster.devices()[0]);
  cluster.sync();
  proxy.silence_open_connections();
  CHECK(ints(x + 1) == Ints{1, 2});
}

TEST_CASE("a write that is stuck in a dead connection holds up neither a new one nor the end",
          "[cpu]") {
  const WorkerProcess worker;
  Proxy proxy(worker.address());
  const oc::Cluster cluster = oc::connect({proxy.address()}, worker.options(4s));
  const std::vector<std::uint8_t> bytes(64 * kMiB, 1);
  const auto total = [&] {
    return ints(oc::sum(oc::asarray(bytes, cluster.devices()[0]), {}, false, DType::kInt64));
  };
  // This widens gRPC's window beyond what the socket holds.
  CHECK(total() == Ints{64 * kMiB});
  proxy.silence_open_connections();
  CHECK(total() == Ints{64 * kMiB});

  proxy.stall_after(Proxy::kToWorker, 16 * kMiB);
  CHECK(error_of(total).code() == ErrorCode::kWorkerLost);
  cluster.close();
}

TEST_CASE("a client that stops reading loses its memory with its lease, and can't delay the exit",
          "[cpu]") {
  WorkerProcess worker({.flags = {"--shutdown-grace=0"}});
  Proxy proxy(worker.address());
  const oc::Cluster cluster = oc::connect({proxy.address()}, worker.options(2s));
  const oc::Tensor x = mebibytes(128, cluster.devices()[0]);
  proxy.stall_after(Proxy::kToClient, 64 * kMiB);
  CHECK(error_of([&] { x.fetch().get(); }).code() == ErrorCode::kWorkerLost);
  CHECK(worker.becomes_empty());
  CHECK(worker.terminate() == 0);
}

TEST_CASE("SIGTERM ends a worker within its grace, and resolves every future", "[R11][cpu]") {
  WorkerProcess worker({.flags = {"--shutdown-grace=2s"}});
  const oc::Cluster idle = worker.connect();
  const oc::Cluster busy = worker.connect();
  const oc::Future<Floats> endless = slow_op(busy.devices()[0], 600s).fetch<float>();

  Proxy proxy(worker.address());
  const oc::Cluster uploader = oc::connect({proxy.address()}, worker.options(5s));
  proxy.stall_after(Proxy::kToWorker, 2 * kMiB);
  const oc::Future<Floats> half_uploaded =
      oc::asarray(Floats(kMiB), uploader.devices()[0]).fetch<float>();
  REQUIRE(eventually(
      [&] { return proxy.stalled(Proxy::kToWorker) && worker.usage().used_bytes > 4 * kMiB; }));

  const auto took = timed([&] { CHECK(worker.terminate() == 0); });
  CHECK(took >= 2s);
  CHECK(took < (kSanitized ? 10s : 3s));
  CHECK_THROWS_WITH(endless.get(), Contains("has shut down"));
  CHECK(error_of([&] { half_uploaded.get(); }).code() == ErrorCode::kWorkerLost);
  CHECK_THROWS_WITH(idle.sync(), Contains("has shut down"));
  worker.restart();
}

TEST_CASE("work that fits in the grace period finishes, and the worker doesn't wait out the rest",
          "[cpu]") {
  WorkerProcess worker({.flags = {"--shutdown-grace=10m"}});
  const oc::Cluster cluster = worker.connect();
  const oc::Tensor slow = slow_op(cluster.devices()[0], 500ms);
  const oc::Future<Floats> small = slow.fetch<float>();
  const oc::Future<Floats> large = oc::broadcast_to(slow, {4 * kMiB}).fetch<float>();
  REQUIRE(eventually([&] { return worker.usage().ended_ops >= 2; }));
  CHECK(worker.terminate() == 0);
  CHECK(small.get().at(0) > 0);
  CHECK(large.get().back() == small.get().at(0));
  CHECK_THROWS_WITH(cluster.sync(), Contains("has shut down"));
}
