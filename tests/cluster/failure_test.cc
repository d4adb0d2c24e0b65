// Failures as values: where they spread, and how the program comes to hear of them.
#include <csignal>

#include "tests/cluster/cluster_test.h"

TEST_CASE("a failure reaches its dependants on any worker, and nothing else", "[R1]") {
  const TestCluster test(2, {.delayed = GENERATE(false, true)});
  const oc::Device &a = test.devices[0], &b = test.devices[1];
  oc::Tensor x = failing_op(a);
  const oc::Tensor independent = oc::arange(3, a);
  for (int op = 4; op <= 10; ++op) x = op == 7 ? x.to_device(b) : x + 1;

  for (const oc::Tensor& last : {x, x.to_device(a)}) {
    const oc::Error error = error_of([&] { ints(last); });
    CHECK(error.code() == ErrorCode::kFailed);
    CHECK(error.op() == "floor_divide");
    CHECK(error.worker() == "w1");
    CHECK_THAT(error.what(),
               Contains("floor_divide(int64(2, 3), int64(3,)) on worker w1") && Contains("zero"));
  }
  CHECK(ints(independent + 1) == Ints{1, 2, 3});
  CHECK_NOTHROW(test.cluster.sync());
}

TEST_CASE("a failure that nobody fetched is reported once") {
  const TestCluster test(2);
  const oc::Tensor spread = (failing_op(test.devices[0]) + 1).to_device(test.devices[1]) + 1;

  SECTION("by sync") {
    const oc::Error error = error_of([&] { test.cluster.sync(); });
    CHECK(error.op() == "floor_divide");
    CHECK_THAT(error.what(), !Contains("also"));
    spread + 1;
    CHECK_NOTHROW(test.cluster.sync());
  }
  SECTION("by close") {
    CHECK_THROWS_WITH(test.cluster.close(), Contains("floor_divide"));
    CHECK_NOTHROW(test.cluster.close());
    CHECK(error_of([&] { ints(spread); }).code() == ErrorCode::kSessionClosed);
  }
  SECTION("also if a future had it and was dropped") {
    spread.fetch<std::int64_t>().wait();
    CHECK_THROWS_WITH(test.cluster.sync(), Contains("floor_divide"));
  }
  SECTION("together with all others") {
    for (int n = 0; n < 9; ++n) failing_op(test.devices[1]);
    CHECK_THROWS_WITH(test.cluster.sync(), Contains("also: floor_divide") && Contains("6 more"));
    CHECK_NOTHROW(test.cluster.sync());
  }
}

TEST_CASE("side effects are skipped after a failure on their chain, until it has been seen") {
  const TestCluster test(2);
  const oc::Device &a = test.devices[0], &b = test.devices[1];
  const Scratch local;
  const oc::Tensor good = oc::arange(3, a);
  oc::publish("old", good).get();
  const oc::Tensor bad = GENERATE(false, true) ? failing_op(a) : failing_op(b).to_device(a);

  std::vector<oc::Future<void>> effects;
  effects.push_back(oc::publish("new", good));
  effects.push_back(a.unpublish("old"));
  effects.push_back(a.save_async("x.npy", good));
  effects.push_back(oc::save_async(local / "x.npy", good));
  CHECK_NOTHROW(oc::Scope().run([&] { return oc::publish("elsewhere", good); }).get());
  CHECK_THROWS(ints(bad));
  oc::Future<void> after = oc::publish("after", good);

  for (const oc::Future<void>& effect : effects) {
    const oc::Error error = error_of([&] { effect.get(); });
    CHECK(error.code() == ErrorCode::kSkipped);
    CHECK_THAT(error.what(), Contains("floor_divide"));
  }
  CHECK_NOTHROW(after.get());
  CHECK(test.workers[0]->usage().published == 3);
  CHECK(std::filesystem::is_empty(test.workers[0]->data().path()));
  CHECK(std::filesystem::is_empty(local.path()));
}

TEST_CASE("one unseen failure among many seen ones still holds back a side effect") {
  const TestCluster test(1);
  const oc::Tensor good = oc::arange(3, test.devices[0]);
  const oc::Tensor unseen = failing_op(test.devices[0]);
  for (int n = 0; n < 200; ++n) CHECK_THROWS(ints(failing_op(test.devices[0])));
  CHECK(error_of([&] { oc::publish("x", good).get(); }).code() == ErrorCode::kSkipped);
  CHECK_THROWS(ints(unseen));
  CHECK_NOTHROW(oc::publish("x", good).get());
}

TEST_CASE("a killed worker fails its futures and leaves the others usable", "[R2][cpu]") {
  const TestCluster test(2, {}, 1s);
  const oc::Device &doomed = test.devices[0], &other = test.devices[1];
  const oc::Tensor slow = slow_op(doomed, 600s);
  const oc::Tensor moved = slow.to_device(other);
  std::vector<oc::Future<Floats>> futures;
  futures.reserve(100);
  for (int n = 0; n < 100; ++n) futures.push_back((slow + n).fetch<float>());
  REQUIRE(eventually([&] { return test.workers[0]->usage().queued_ops > 200; }));

  test.workers[0]->kill();
  for (const oc::Future<Floats>& future : futures) {
    REQUIRE(future.wait_for(kPatience));
    const oc::Error error = error_of([&] { future.get(); });
    CHECK(error.code() == ErrorCode::kWorkerLost);
    CHECK(error.worker() == "w1");
  }
  CHECK(error_of([&] { floats(slow + 1); }).code() == ErrorCode::kWorkerLost);
  const oc::Error transfer = error_of([&] { floats(moved); });
  CHECK(transfer.code() == ErrorCode::kWorkerLost);
  CHECK(transfer.worker() == doomed.address());

  CHECK_FALSE(doomed.alive());
  CHECK(devices_under_test(test.cluster) == std::vector{other});
  CHECK(ints(oc::arange(2, other)) == Ints{0, 1});
  CHECK_NOTHROW(test.cluster.sync());
}

TEST_CASE("a stopped worker is lost after the lease, to its client and to its peers", "[cpu]") {
  const TestCluster test(2, {.yaml = "limits: {peer_timeout: 2s}"}, 1s);
  const oc::Tensor moved = slow_op(test.devices[0], 600s).to_device(test.devices[1]);
  REQUIRE(eventually([&] { return test.workers[0]->usage().queued_ops == 3; }));
  test.workers[0]->process().signal(SIGSTOP);

  CHECK_THROWS_WITH(floats(moved), Contains(test.workers[0]->address()));
  const oc::Error error = error_of([&] { test.cluster.sync(); });
  CHECK(error.code() == ErrorCode::kWorkerLost);
  CHECK_THAT(error.what(), Contains("w1") && Contains("1000 ms"));
}

TEST_CASE("a restarted worker says so, can be rejoined, and never revives an old id", "[R3][cpu]") {
  const bool noticed_the_loss = GENERATE(false, true);
  const TestCluster test(2, {.tcp = GENERATE(true, false)}, noticed_the_loss ? 1s : 60s);
  WorkerProcess& worker = *test.workers[0];
  const oc::Tensor old = oc::full({2}, 1, test.devices[0]);
  test.cluster.sync();

  worker.kill();
  if (noticed_the_loss) REQUIRE(eventually([&] { return !test.devices[0].alive(); }));
  worker.restart();
  if (!noticed_the_loss) CHECK(error_of([&] { ints(old); }).code() == ErrorCode::kWorkerRestarted);

  // The new session has the same number, and this tensor the same id.
  const oc::Device rejoined = test.cluster.add(worker.address()).at(0);
  const oc::Tensor fresh = oc::full({2}, 2, rejoined);
  CHECK(test.cluster.devices() == std::vector{rejoined, test.devices[1]});
  CHECK(ints(fresh.to_device(test.devices[1])) == Ints{2, 2});
  for (const oc::Tensor& stale : {old, old + 1, old.to_device(test.devices[1])}) {
    const oc::Error error = error_of([&] { ints(stale); });
    CHECK(error.code() == ErrorCode::kWorkerRestarted);
    CHECK_THAT(error.what(), Contains("w1 has restarted"));
  }
  CHECK(error_of([&] { old + fresh; }).code() == ErrorCode::kWorkerRestarted);
}

TEST_CASE("a source that its peers can't reach names the setting") {
  WorkerProcess gone;
  gone.terminate();
  const TestCluster test(2, {.flags = {"--advertise=" + gone.address()}});
  const oc::Tensor moved = oc::arange(3, test.devices[0]).to_device(test.devices[1]);
  CHECK_THROWS_WITH(ints(moved), Contains(gone.address()) && Contains("advertise"));
}
