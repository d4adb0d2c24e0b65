// Collectives that can't succeed: every rank hears why, and what is left goes on working.
#include <csignal>

#include "tests/collective/collective_test.h"

namespace {

using Call = std::function<oc::Tensor(const oc::Rank&)>;

Call sum_of(const oc::Shape& shape, DType dtype = DType::kInt64,
            Reduction reduction = Reduction::kSum) {
  return [=](const oc::Rank& rank) {
    return rank.all_reduce(oc::ones(shape, dtype, rank.device()), reduction);
  };
}

Call broadcast_from(int root) {
  return [=](const oc::Rank& rank) { return rank.broadcast(oc::arange(3, rank.device()), root); };
}

// The client doesn't know the length.
Call late_sum_of(std::int64_t count) {
  return [=](const oc::Rank& rank) {
    return rank.all_reduce(oc::nonzero(oc::ones({count}, DType::kBool, rank.device()))[0]);
  };
}

void check_disagreements(const oc::Group& group) {
  const std::vector<std::tuple<Call, std::string, Call, std::string>> cases = {
      {sum_of({4}), "int64(4,)", sum_of({5}), "int64(5,)"},
      {sum_of({4}), "int64(4,)", sum_of({100'000}), "int64(100000,)"},
      {sum_of({100'000}), "int64(100000,)", sum_of({100'001}), "int64(100001,)"},
      {sum_of({2, 3}), "int64(2, 3)", sum_of({3, 2}), "int64(3, 2)"},
      {sum_of({4}), "int64(4,)", sum_of({4}, DType::kFloat64), "float64(4,)"},
      {sum_of({4}), "sum)", sum_of({4}, DType::kInt64, Reduction::kMax), "max)"},
      {broadcast_from(0), "root 0", broadcast_from(2), "root 2"},
      {broadcast_from(0), "broadcast(", sum_of({3}), "all_reduce("},
      {late_sum_of(4), "int64(4,)", late_sum_of(100'000), "int64(100000,)"}};
  for (const auto& [usual, usual_shown, odd, odd_shown] : cases) {
    for (const oc::Tensor& result : {usual(group[0]), usual(group[1]), odd(group[2])}) {
      const oc::Error error = failure_of(result);
      CHECK(error.code() == ErrorCode::kInvalidArgument);
      CHECK_THAT(error.what(), Contains("rank 2") && Contains(usual_shown) && Contains(odd_shown));
    }
    CHECK(works(group));
  }
}

// Kills or stops the third worker amid a long run of large all-reduces.
void check_loss(WorkerSetup setup, const std::string& engine, int signal) {
  setup.yaml = "limits: {peer_timeout: 1s}";
  const TestCluster test(3, setup, 2s);
  const Tensors kept = {oc::full({kMany}, 7, test.devices[0]),
                        oc::full({kMany}, 7, test.devices[1])};
  {
    const oc::Group group(test.devices, {.engine = engine});
    Tensors parts = numbered(group, kMiB);
    std::vector<oc::Future<Ints>> futures;
    for (int round = 0; round < 300; ++round) {
      parts = group.all_reduce(parts, Reduction::kMax);
      for (const oc::Tensor& x : parts) futures.push_back(x[-1].fetch<std::int64_t>());
    }
    REQUIRE(futures[6].wait_for(kPatience));
    signal == SIGKILL ? void(test.workers[2]->kill()) : test.workers[2]->process().signal(signal);

    for (const oc::Future<Ints>& future : futures) {
      REQUIRE(future.wait_for(kPatience));
      try {
        const Ints& last = future.get();
        CHECK(last == Ints{3});
      } catch (const oc::Error& error) {
        CHECK_THAT(error.what(), Contains("w3"));
      }
    }
    for (const int rank : {0, 1}) {
      for (const oc::Tensor& x : {parts[rank], group[rank].all_reduce(kept[rank])}) {
        const oc::Error error = failure_of(x);
        CHECK(error.code() == ErrorCode::kWorkerLost);
        CHECK(error.worker() == "w3");
      }
    }
  }
  const oc::Group survivors({test.devices[0], test.devices[1]}, {.engine = engine});
  for (const oc::Tensor& sum : survivors.all_reduce(kept)) CHECK(is_all(sum, 14));
  CHECK(survivors[0].history().back().engine == engine);
  for (const int n : {0, 1}) {
    CHECK(eventually([&] { return test.workers[n]->usage().used_bytes < 2 * kMiB; }));
  }
}

}  // namespace

TEST_CASE("C3: ranks that disagree all fail and show both calls, and the next call works", "[C3]") {
  const TestCluster test(3, on_channel(GENERATE(group_channels())));
  check_disagreements(oc::Group(test.devices));
}

TEST_CASE("C3: ranks that disagree under UCC fail in the same way", "[C3][cpu]") {
  const TestCluster test(3, with_ucc());
  check_disagreements(oc::Group(test.devices, {.engine = "ucc"}));
}

TEST_CASE("C3: parts that are known to disagree are refused at the call", "[C3]") {
  const TestCluster test(2);
  const oc::Group group(test.devices);
  const Tensors parts = {oc::arange(4, test.devices[0]), oc::arange(5, test.devices[1])};
  CHECK_THROWS_WITH(group.all_reduce(parts), Contains("int64(4,)") && Contains("int64(5,)"));
  CHECK_THROWS_WITH(group.all_reduce({parts[0]}), Contains("one entry for each rank"));
  CHECK(works(group));
}

TEST_CASE("C5: at the deadline, the ranks that have joined name the one that hasn't", "[C5]") {
  const TestCluster test(3);
  const oc::Group group(test.devices, {.timeout = 2s});
  const Tensors few = numbered(group, kFew), many = numbered(group, kMany);
  const auto join = [&](int rank) {
    return Tensors{group[rank].all_reduce(few[rank]), group[rank].all_reduce(many[rank])};
  };
  const auto check_failed = [](const Tensors& results) {
    for (const oc::Tensor& x : results) {
      const oc::Error error = failure_of(x);
      CHECK(error.code() == ErrorCode::kDeadlineExceeded);
      CHECK_THAT(error.what(), Contains("rank 2 (worker w3) did not join"));
    }
  };
  const auto took =
      timed([&] { std::ranges::for_each(std::array{join(0), join(1)}, check_failed); });
  CHECK(took >= 2s);
  CHECK(took < (kSanitized ? 10s : 3s));

  check_failed(join(2));
  CHECK(works(group));
}

TEST_CASE("C7: a group fails with a worker lost mid-collective, and the rest form another",
          "[C7][heavy]") {
  const std::string channel = GENERATE(group_channels());
  const int signal = GENERATE(SIGKILL, SIGSTOP);
  CAPTURE(channel, signal);
  check_loss(on_channel(channel), "builtin", signal);
}

TEST_CASE("C7: under UCC too, a lost worker resolves every future and leaves the rest serving",
          "[C7][cpu]") {
  check_loss(with_ucc(), "ucc", SIGKILL);
}

TEST_CASE("C9: a rank's failed input fails every rank with that error, at once", "[C9]") {
  const TestCluster test(3, on_channel(GENERATE(group_channels())));
  const oc::Group group(test.devices);
  const std::vector<std::function<oc::Tensor(const oc::Rank&, const oc::Tensor&)>> calls = {
      [](const oc::Rank& rank, const oc::Tensor& x) { return rank.all_reduce(x); },
      [](const oc::Rank& rank, const oc::Tensor& x) { return rank.reduce(x, 1); },
      [](const oc::Rank& rank, const oc::Tensor& x) { return rank.broadcast(x, 0); },
      [](const oc::Rank& rank, const oc::Tensor& x) { return rank.all_gather(x); },
      [](const oc::Rank& rank, const oc::Tensor& x) { return rank.gather(x, 1); },
      [](const oc::Rank& rank, const oc::Tensor& x) { return rank.scatter(x, 0); },
      [](const oc::Rank& rank, const oc::Tensor& x) { return rank.reduce_scatter(x); },
      [](const oc::Rank& rank, const oc::Tensor& x) { return rank.all_to_all(x); }};
  for (const std::int64_t count : {kFew, kMany}) {
    Tensors parts = numbered(group, count);
    parts[0] = oc::floor_divide(parts[0], oc::zeros_like(parts[0]));
    for (const auto& call : calls) {
      // Each rank's failure is awaited before the next rank has made its call.
      for (int rank = 0; rank < 3; ++rank) {
        const oc::Tensor result = call(group[rank], parts[rank]);
        if (!result) continue;
        const oc::Error error = failure_of(result);
        CHECK(error.op() == "floor_divide");
        CHECK(error.worker() == "w1");
      }
    }
  }
  CHECK(works(group));
}

TEST_CASE("R11: SIGTERM ends a worker that waits in a collective, and its peers' waits", "[R11]") {
  const TestCluster test(
      3, {.flags = {"--shutdown-grace=2s", "--channel=" + GENERATE(group_channels())}});
  const oc::Group group(test.devices);
  const Tensors parts = numbered(group, kMany);
  const Tensors waiting = {group[0].all_reduce(parts[0]), group[1].all_reduce(parts[1]),
                           group[0].recv(2), group[2].recv(0)};
  REQUIRE(eventually([&] { return test.workers[0]->usage().used_bytes >= kMany * 16UL; }));

  const auto took = timed([&] { CHECK(test.workers[0]->terminate() == 0); });
  CHECK(took < (kSanitized ? 10s : 3s));
  for (const oc::Tensor& x : waiting) CHECK_THAT(failure_of(x).what(), Contains("w1"));
  test.workers[0]->restart();
  CHECK(works(oc::Group({test.cluster.add(test.workers[0]->address()).at(0), test.devices[1]})));
}

TEST_CASE("cancelling a scope ends its collective, send, recv and fetch, and spares the group") {
  const std::string channel = GENERATE(group_channels());
  CAPTURE(channel);
  const TestCluster test(2, on_channel(channel));
  const oc::Device &a = test.devices[0], &b = test.devices[1];
  const oc::Group group(test.devices);
  const std::size_t resident = memory_of(::getpid(), "VmRSS");

  const oc::Scope scope;
  std::vector<oc::Future<oc::HostTensor>> futures;
  scope.run([&] {
    group[0].send(mebibytes(32, a), 1, 1);
    group[0].send(oc::arange(kFew, a), 1, 1);
    futures.push_back(group[0].recv(1, 2).fetch());
    futures.push_back(group[1].recv(0, 3).fetch());
    // A kernel can't be cancelled.
    const oc::Tensor slow = slow_op(test.cluster.devices()[1], 600s).to_device(b);
    const Tensors sums =
        group.all_reduce({oc::ones({kMiB}, DType::kFloat32, a), oc::broadcast_to(slow, {kMiB})});
    for (const oc::Tensor& sum : sums) futures.push_back(sum.fetch());
    // The simulator would take long to reverse so many bytes.
    const oc::Device source = on_simulator() ? test.cluster.devices()[0] : a;
    futures.push_back(oc::flip(oc::broadcast_to(mebibytes(1, source), {2048, kMiB})).fetch());
  });
  REQUIRE(eventually([&] { return memory_of(::getpid(), "VmRSS") > resident + (32 * kMiB); }));
  scope.cancel();

  for (auto& future : futures) {
    CHECK(error_of([&] { awaited(std::move(future)); }).code() == ErrorCode::kCancelled);
  }
  for (const auto& worker : test.workers) {
    CHECK(eventually([&] { return worker->usage().used_bytes + worker->usage().queued_ops == 0; }));
  }
  CHECK(works(group));
  // No recv of the scope was for its sends, so they keep their places. Its recvs don't.
  for (int n = 0; n < 2; ++n)
    CHECK(failure_of(group[1].recv(0, 1)).code() == ErrorCode::kCancelled);
  group[0].send(oc::full({kFew}, 5, a), 1, 1);
  group[1].send(oc::full({kFew}, 6, b), 0, 2);
  CHECK(is_all(group[1].recv(0, 1), 5));
  CHECK(is_all(group[0].recv(1, 2), 6));
  CHECK_NOTHROW(test.cluster.sync());
}
