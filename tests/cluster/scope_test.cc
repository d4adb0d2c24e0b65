// Scopes, futures and coroutines.
#include <future>
#include <thread>

#include "core/status.h"
#include "tests/cluster/cluster_test.h"

namespace {

struct Coroutine {
  struct promise_type {
    Coroutine get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

Coroutine count_up(oc::Device device, std::int64_t from, std::promise<std::int64_t> answer) {
  const oc::Scope request;
  try {
    for (int step = 0; step < 20; ++step) {
      const auto issue = [&] {
        return (oc::floor_divide(oc::full({}, from * from, device), from) + 1)
            .fetch<std::int64_t>();
      };
      const Ints next = co_await request.run(issue);
      from = next[0];
    }
  } catch (const oc::Error&) {
    from = -1;
  }
  answer.set_value(from);
}

}  // namespace

TEST_CASE("cancelled ops never run, and what came before survives", "[R9][cpu]") {
  const TestCluster test(2, {.delayed = GENERATE(false, true)});
  const oc::Device& device = test.devices[0];
  const oc::Scope scope;
  const oc::Tensor earlier = scope.run([&] { return oc::arange(3, device); });
  scope.sync();
  const Usage before = test.workers[0]->usage();

  std::vector<oc::Tensor> slow;
  scope.run([&] {
    while (slow.size() < 1000) {
      const oc::Tensor total = slow_op(device, 600s);
      slow.push_back(total + mebibytes(1, device));
    }
  });
  const oc::Tensor dependant = (slow.back() + 1).to_device(test.devices[1]);
  CHECK(ints(earlier) == Ints{0, 1, 2});
  scope.cancel();

  CHECK(error_of([&] { floats(dependant); }).code() == ErrorCode::kCancelled);
  CHECK(error_of([&] { floats(slow.front()); }).code() == ErrorCode::kCancelled);
  CHECK(error_of([&] { scope.run([&] { earlier + 1; }); }).code() == ErrorCode::kCancelled);
  CHECK_NOTHROW(scope.sync());
  CHECK_NOTHROW(test.cluster.sync());
  const Usage after = test.workers[0]->usage();
  CHECK(after.used_bytes == before.used_bytes);
  CHECK(after.peak_bytes < kMiB);
  CHECK(ints(earlier + 1) == Ints{1, 2, 3});
  CHECK_NOTHROW(oc::publish("after", earlier).get());
}

TEST_CASE("a deadline ends a scope's ops, transfers and fetches, and no one else's", "[cpu]") {
  const TestCluster test(2);
  const oc::Scope background;
  const oc::Tensor others = background.run([&] { return slow_op(test.devices[0], 600s); });

  const oc::Scope scope(500ms);
  std::vector<oc::Future<Floats>> futures;
  oc::Tensor own, moved;
  scope.run([&] {
    own = slow_op(test.devices[1], 600s);
    moved = others.to_device(test.devices[1]);
    futures.push_back(others.fetch<float>());
  });
  futures.push_back(own.fetch<float>());
  futures.push_back(moved.fetch<float>());

  for (const oc::Future<Floats>& future : futures) {
    REQUIRE(future.wait_for(kPatience));
    CHECK(error_of([&] { future.get(); }).code() == ErrorCode::kDeadlineExceeded);
  }
  CHECK(error_of([&] { scope.run([&] { own + 1; }); }).code() == ErrorCode::kDeadlineExceeded);
  CHECK_FALSE(others.fetch<float>().wait_for(50ms));
  background.cancel();
}

TEST_CASE("a scope's sync waits for its own ops and reports its own failures", "[cpu]") {
  const TestCluster test(1);
  const oc::Device& device = test.devices[0];
  const oc::Scope busy, broken, fine;
  busy.run([&] { slow_op(device, 600s); });
  broken.run([&] { failing_op(device); });
  const oc::Future<void> published =
      fine.run([&] { return oc::publish("x", slow_op(device, 100ms)); });

  CHECK_NOTHROW(fine.sync());
  CHECK(published.ready());
  CHECK_THROWS_WITH(broken.sync(), Contains("floor_divide"));
  CHECK_NOTHROW(broken.sync());
  busy.cancel();
  CHECK_NOTHROW(test.cluster.sync());
}

TEST_CASE("sync waits for the ops of every thread and scope") {
  const TestCluster test(1);
  std::jthread([&] { slow_op(test.devices[0], 200ms); }).join();
  oc::Scope().run([&] { slow_op(test.devices[0], 200ms); });
  test.cluster.sync();
  CHECK(test.workers[0]->usage().queued_ops == 0);
  CHECK(test.workers[0]->usage().ended_ops == 7);
}

TEST_CASE("then() runs on the executor, and passes on values and failures") {
  const TestCluster test(1);
  std::atomic<int> tasks = 0;
  const auto executor = [&](const std::function<void()>& task) {
    ++tasks;
    task();
  };
  const auto size = [](oc::Future<Ints> values) { return std::move(values).get().size(); };

  oc::Future<Ints> values = oc::arange(5, test.devices[0]).fetch<std::int64_t>();
  if (GENERATE(false, true)) values.wait();
  const auto doubled = [&](oc::Future<std::size_t> count) {
    return (oc::full({}, count.get(), test.devices[0]) * 2).item<std::int64_t>();
  };
  const std::int64_t result = std::move(values).then(executor, size).then(executor, doubled).get();
  CHECK(result == 10);
  CHECK_THROWS_WITH(failing_op(test.devices[0]).fetch<std::int64_t>().then(executor, size).get(),
                    Contains("floor_divide"));
  CHECK(tasks == 3);
  CHECK_NOTHROW(test.cluster.sync());
}

TEST_CASE("coroutines await futures without a thread each") {
  const TestCluster test(1);
  std::vector<std::future<std::int64_t>> answers;
  for (std::int64_t from = 0; from < 50; ++from) {
    std::promise<std::int64_t> answer;
    answers.push_back(answer.get_future());
    count_up(test.devices[0], from, std::move(answer));
  }
  for (std::int64_t from = 0; from < 50; ++from)
    CHECK(answers[from].get() == (from == 0 ? -1 : from + 20));
  CHECK(eventually([&] { return test.workers[0]->usage().chains == 0; }));
}

TEST_CASE("a scope's sync waits for its own fetches, and for nobody else's saves", "[cpu]") {
  const TestCluster test(1);
  const Scratch folder;
  const oc::Scope other;
  other.run([&] { return oc::save_async(folder / "x.npy", slow_op(test.devices[0], 1h)); });

  const oc::Scope own;
  const auto fetched = own.run([&] { return mebibytes(64, test.devices[0]).fetch(); });
  own.sync();
  CHECK(fetched.ready());
  other.cancel();
}

TEST_CASE("a scope's deadline ends its wait for credit that another scope holds", "[cpu]") {
  const TestCluster test(1, {.yaml = "limits: {session_ops: 64}"});
  const oc::Device& d = test.devices[0];
  const oc::Scope hog(1h);
  std::jthread filler([&] {
    try {
      hog.run([&] {
        for (const oc::Tensor never = slow_op(d, 1h); true;) static_cast<void>(never + 1);
      });
    } catch (const oc::Error& error) {
      oc::check_invariant(error.code() == ErrorCode::kCancelled, "only its cancellation ends it");
    }
  });
  REQUIRE(eventually([&] { return test.workers[0]->usage().queued_ops >= 60; }));
  const oc::Scope brief(100ms);
  const auto flood = [&] {
    while (true) oc::arange(1, d);
  };
  CHECK(error_of([&] { brief.run(flood); }).code() == ErrorCode::kDeadlineExceeded);
  hog.cancel();
}
