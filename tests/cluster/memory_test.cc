// Memory is bounded, comes back, and can't deadlock.
#include <csignal>
#include <deque>
#include <thread>

#include "tests/cluster/cluster_test.h"
#include "tests/support/built.h"
#include "tests/support/proxy.h"

TEST_CASE("all that a killed client held goes when its lease ends", "[R4][cpu]") {
  const WorkerProcess worker;
  Proxy proxy(worker.address());
  proxy.stall_after(Proxy::kToWorker, 4 * kMiB);
  Process client({built("tests/bin/doomed_client"), proxy.address()},
                 {"OPCHAIN_TOKEN_FILE=" + worker.token_file()});
  REQUIRE(eventually(
      [&] { return proxy.stalled(Proxy::kToWorker) && worker.usage().used_bytes > 64 * kMiB; }));
  const Usage before = worker.usage();
  CHECK(before.objects == 101);
  CHECK(before.queued_ops > 0);

  client.signal(SIGKILL);
  CHECK(eventually([&] { return worker.usage().sessions == 0; }));
  const Usage after = worker.usage();
  CHECK(after.objects + after.chains + after.queued_ops + after.used_bytes + after.pooled_bytes ==
        0);
}

TEST_CASE("tables and resident memory level off in client and worker", "[R5][cpu]") {
  const TestCluster test(1);
  const oc::Device& device = test.devices[0];
  const pid_t worker = test.workers[0]->process().pid();
  std::deque<std::pair<std::int64_t, oc::Future<Ints>>> pending;
  std::int64_t wrong = 0;

  const auto rounds = [&](std::int64_t count) {
    for (std::int64_t n = 0; n < count; ++n) {
      const auto round = [&] {
        const oc::Tensor x = oc::asarray(Ints(32, n), device);
        oc::Future<Ints> values = oc::floor_divide(x, n % 7 == 0 ? 0 : 1).fetch<std::int64_t>();
        if (n % 5 != 0) pending.emplace_back(n, std::move(values));
      };
      n % 3 == 0 ? oc::Scope().run(round) : round();
      for (; pending.size() > (n + 1 == count ? 0 : 64); pending.pop_front()) {
        const auto& [number, values] = pending.front();
        try {
          wrong += values.get() == Ints(32, number) && number % 7 != 0 ? 0 : 1;
        } catch (const oc::Error&) {
          wrong += number % 7 == 0 ? 0 : 1;
        }
      }
    }
  };
  // By then the client's list of unseen failures is full.
  rounds(kSanitized ? 5000 : 150'000);
  const std::size_t client_before = memory_of(::getpid(), "VmRSS");
  const std::size_t worker_before = memory_of(worker, "VmRSS");
  rounds(kSanitized ? 5000 : 200'000);

  CHECK(wrong == 0);
  CHECK_THROWS(test.cluster.sync());
  CHECK(test.workers[0]->becomes_empty());
  CHECK(eventually([&] { return test.workers[0]->usage().chains == 1; }));
  // A sanitizer holds on to freed memory.
  if (kSanitized) return;
  CHECK(memory_of(::getpid(), "VmRSS") < client_before + (2 * kMiB));
  CHECK(memory_of(worker, "VmRSS") < worker_before + (2 * kMiB));
}

TEST_CASE("a stream of uploads into slow work is held back within the cap", "[R6][cpu]") {
  const TestCluster test(2, {.flags = {"--memory-limit=256MiB", "--threads=1"}});
  const oc::Device& reducer = test.devices[0];
  // By way of the other worker, the uploads are on a chain that the reduction doesn't hold up.
  const bool relayed = GENERATE(false, true);
  const std::int64_t count = kSanitized ? 80 : relayed ? 300 : 2000;
  const std::vector<std::int32_t> ones(kMiB, 1);
  const std::size_t client_before = memory_of(::getpid(), "VmHWM");

  slow_op(reducer, 1s);
  oc::Tensor total = oc::zeros({}, DType::kInt64, reducer);
  for (std::int64_t n = 0; n < count; ++n) {
    const oc::Tensor x = oc::asarray(ones, test.devices[relayed ? 1 : 0]).to_device(reducer);
    total += oc::sum(oc::remainder(x * n, count));
  }

  CHECK(total.item<std::int64_t>() == count * (count - 1) / 2 * std::ssize(ones));
  if (kSanitized) return;
  CHECK(memory_of(::getpid(), "VmHWM") < client_before + (64 * kMiB));
  // Beside the cap: the process, the queued uploads and gRPC's buffers for 16 transfers, which come
  // to 130 MiB at times. Without back-pressure it would be over 1 GiB.
  for (const auto& worker : test.workers) {
    CHECK(worker->usage().peak_bytes <= 256 * kMiB);
    CHECK(memory_of(worker->process().pid(), "VmHWM") < (256 + 192) * kMiB);
  }
}

TEST_CASE("a session can't pass its quota, and others notice nothing", "[R7][heavy]") {
  const bool set_by_worker = GENERATE(false, true);
  const WorkerProcess worker({.yaml = set_by_worker ? "session_quota: 64MiB" : ""});
  oc::ConnectOptions options = worker.options();
  options.memory_quota_bytes = (set_by_worker ? 1024 : 64) * kMiB;
  const oc::Cluster limited = oc::connect({worker.address()}, options);
  const oc::Cluster other = worker.connect();
  const oc::Tensor held = mebibytes(1, devices_under_test(limited)[0]);
  const oc::Tensor others = mebibytes(64, devices_under_test(other)[0]);

  const oc::Error error = error_of(
      [&] { oc::max(mebibytes(65, devices_under_test(limited)[0])).item<std::uint8_t>(); });
  CHECK(error.code() == ErrorCode::kOutOfMemory);
  CHECK_THAT(error.what(), Contains("quota") && Contains("wanted 65 MiB") &&
                               Contains("used 1 MiB") && Contains("limit 64 MiB"));
  CHECK_THROWS_WITH(oc::asarray(Floats(17 * kMiB), devices_under_test(limited)[0])[0].item<float>(),
                    Contains("wanted 68 MiB"));
  CHECK(others[{0, 0}].item<std::uint8_t>() == 1);
  CHECK_NOTHROW(other.sync());
  CHECK_NOTHROW(limited.sync());
}

TEST_CASE("an op that can never get its memory fails, and after a free the next runs",
          "[R13][heavy]") {
  const TestCluster test(1, {.flags = {"--memory-limit=64MiB"}, .delayed = GENERATE(false, true)});
  std::vector<oc::Tensor> live;
  while (live.size() < 4) live.push_back(mebibytes(16, test.devices[0]));

  const oc::Error error = error_of([&] { (live[0] + 1)[{0, 0}].item<std::uint8_t>(); });
  CHECK(error.code() == ErrorCode::kOutOfMemory);
  CHECK_THAT(error.what(),
             Contains("wanted 16 MiB") && Contains("used 64 MiB") && Contains("limit 64 MiB"));
  CHECK(oc::matrix_transpose(live[1]).fetch<std::uint8_t>().get().size() == 16 * kMiB);

  live.pop_back();
  CHECK((live[0] + 1)[{0, 0}].item<std::uint8_t>() == 2);
}

TEST_CASE("an op waits for the memory that earlier work is about to release", "[heavy]") {
  const WorkerProcess worker({.flags = {"--memory-limit=64MiB"}});
  const oc::Cluster first = worker.connect();
  const oc::Cluster second = GENERATE(false, true) ? worker.connect() : first;
  oc::Scope().run([&] {
    const oc::Tensor large = mebibytes(48, devices_under_test(first)[0]);
    slow_op(devices_under_test(first)[0], 1s);
    oc::max(large);
  });
  REQUIRE(eventually([&] { return worker.usage().used_bytes >= 48 * kMiB; }));
  CHECK(oc::max(mebibytes(48, devices_under_test(second)[0])).item<std::uint8_t>() == 1);
}

TEST_CASE("two full workers that send to each other fail instead of waiting forever", "[heavy]") {
  const TestCluster test(2, {.flags = {"--memory-limit=64MiB"}});
  const oc::Device &a = test.devices[0], &b = test.devices[1];
  oc::Tensor on_a = mebibytes(48, a);
  oc::Tensor on_b = mebibytes(48, b);
  const oc::Tensor to_b = std::exchange(on_a, {}).to_device(b);
  const oc::Tensor to_a = std::exchange(on_b, {}).to_device(a);

  // Whichever fails first makes room for the other, if that is still waiting.
  int failures = 0;
  for (const oc::Tensor& moved : {to_b, to_a}) {
    try {
      const auto first = moved[{0, 0}].item<std::uint8_t>();
      CHECK(first == 1);
    } catch (const oc::Error& error) {
      CHECK(error.code() == ErrorCode::kOutOfMemory);
      ++failures;
    }
  }
  CHECK(failures >= 1);
}

TEST_CASE("freed memory is pooled, and goes back to the system when idle", "[cpu]") {
  const TestCluster test(1, {.yaml = "limits: {pool_idle: 1s}"});
  WorkerProcess& worker = *test.workers[0];
  oc::Tensor x = mebibytes(128, test.devices[0]);
  test.cluster.sync();
  const std::size_t resident = memory_of(worker.process().pid(), "VmRSS");
  x = {};
  CHECK(eventually([&] { return worker.usage().pooled_bytes >= 128 * kMiB; }));
  CHECK(eventually([&] { return worker.usage().pooled_bytes == 0; }));
  if (!kSanitized) CHECK(memory_of(worker.process().pid(), "VmRSS") < resident - (100 * kMiB));
}

TEST_CASE("the records of many freed objects go back to the system too", "[cpu]") {
  const TestCluster test(1, {.yaml = "limits: {pool_idle: 100ms}"});
  const auto resident = [&] { return memory_of(test.workers[0]->process().pid(), "VmRSS"); };
  const oc::Tensor x = oc::ones({1}, DType::kFloat32, test.devices[0]);
  // So many that it doesn't matter if a live record keeps one of the allocator's 32 MiB segments.
  std::vector<oc::Tensor> many(kSanitized ? 1000 : 900'000);
  for (oc::Tensor& each : many) each = x + x;
  test.cluster.sync();
  const std::size_t peak = resident();
  many.clear();
  CHECK(eventually([&] { return test.workers[0]->usage().objects == 1; }));
  if (!kSanitized) CHECK(eventually([&] { return resident() < peak - (100 * kMiB); }));
}

TEST_CASE("a chain that is out of credits holds up only its own thread", "[cpu]") {
  const TestCluster test(1, {.yaml = "limits: {chain_ops: 16}"});
  const oc::Scope stuck;
  std::atomic<int> issued = 0;
  std::optional<ErrorCode> ending;
  std::jthread thread([&] {
    try {
      stuck.run([&] {
        for (oc::Tensor x = slow_op(test.devices[0], 600s);; ++issued) x += 1;
      });
    } catch (const oc::Error& error) {
      ending = error.code();
    }
  });
  CHECK(eventually([&] { return issued >= 13; }));

  oc::Tensor x = oc::zeros({}, DType::kInt64, test.devices[0]);
  for (int step = 0; step < 1000; ++step) x += 1;
  CHECK(x.item<std::int64_t>() == 1000);
  CHECK(issued <= 15);
  stuck.cancel();
  thread.join();
  CHECK(ending == ErrorCode::kCancelled);
}

TEST_CASE("a session that has spent all its credits can still be fetched from", "[cpu]") {
  const TestCluster test(2, {.yaml = "limits: {session_bytes: 1MiB}"});
  const oc::Device &a = test.devices[0], &b = test.devices[1];
  const oc::Tensor x = mebibytes(1, a);
  test.cluster.sync();
  // The import starts only when the source's window is full.
  const oc::Scope gate;
  const oc::Tensor held = gate.run([&] { return slow_op(b, 1h); }) + 1;
  const oc::Scope late;
  const oc::Tensor moved = x.to_device(b);
  std::optional<ErrorCode> ending;
  std::jthread filler([&] {
    try {
      late.run([&] {
        const oc::Tensor never = slow_op(a, 1h);
        while (true) oc::asarray(std::vector<std::uint8_t>(kMiB / 4), a);
      });
    } catch (const oc::Error& error) {
      ending = error.code();
    }
  });
  REQUIRE(eventually([&] {
    return test.workers[0]->usage().queued_ops >= 5 && test.workers[0]->usage().ended_ops >= 5;
  }));
  gate.cancel();
  CHECK(eventually([&] { return test.workers[1]->usage().queued_ops == 0; }));
  late.cancel();
  filler.join();
  CHECK(ending == ErrorCode::kCancelled);
  CHECK(oc::sum(moved).item<std::uint64_t>() == kMiB);
}

TEST_CASE("a transfer that waits for credit can't close a cycle of waits for memory", "[cpu]") {
  const TestCluster test(2, {.flags = {"--memory-limit=64MiB"}, .yaml = "limits: {chain_ops: 8}"});
  const oc::Device &a = test.devices[0], &b = test.devices[1];
  const oc::Tensor on_a = mebibytes(40, a);
  const oc::Tensor on_b = mebibytes(40, b);
  const oc::Scope gate;
  const oc::Tensor never = gate.run([&] { return slow_op(b, 1h); });
  oc::Tensor moved;
  std::jthread mover([&] {
    for (int op = 0; op < 8; ++op) static_cast<void>(never + 1);
    moved = on_a.to_device(b);
  });
  REQUIRE(eventually([&] { return test.workers[1]->usage().queued_ops >= 9; }));
  const oc::Tensor total = oc::sum(mebibytes(40, a)).to_device(b);
  gate.cancel();
  mover.join();
  CHECK(error_of([&] { total.fetch().get(); }).code() == ErrorCode::kOutOfMemory);
  CHECK(error_of([&] { oc::sum(moved).fetch().get(); }).code() == ErrorCode::kOutOfMemory);
}
