// Sends and recvs: which meets which, and how they fail.
#include "tests/collective/collective_test.h"

TEST_CASE("C11: two ranks that both send 64 MiB before they receive both finish", "[C11][heavy]") {
  const TestCluster test(2, on_channel(GENERATE(group_channels())));
  const oc::Group group(test.devices);
  const Tensors parts = numbered(group, 8 * kMiB);
  for (const int rank : {0, 1}) group[rank].send(parts[rank], 1 - rank);
  const Tensors received = {group[0].recv(1), group[1].recv(0)};
  CHECK(is_all(received[0], 2));
  CHECK(is_all(received[1], 1));
  CHECK(received[0].shape() == parts[1].shape());
  CHECK_NOTHROW(test.cluster.sync());
}

TEST_CASE("hundreds of messages of mixed sizes arrive in order, whichever end posts first") {
  const TestCluster test(2, on_channel(GENERATE(group_channels())));
  const oc::Group group(test.devices);
  const auto count_in = [](int n) { return n % 7 == 0 ? 20'000 : 1 + (n % 5); };
  Tensors received;
  const auto send = [&] {
    for (int n = 0; n < 500; ++n) group[0].send(oc::full({count_in(n)}, n, test.devices[0]), 1);
  };
  const auto receive = [&] {
    while (received.size() < 500) received.push_back(group[1].recv(0));
  };
  const bool sender_first = GENERATE(true, false);
  sender_first ? send() : receive();
  // This op is behind them all on their chain.
  REQUIRE(is_all(oc::full({1}, 1, test.devices[sender_first ? 0 : 1]), 1));
  sender_first ? receive() : send();

  for (int n = 0; n < 500; ++n) {
    CHECK(is_all(received[n], n));
    CHECK(received[n].size() == count_in(n));
  }
  CHECK_NOTHROW(test.cluster.sync());
}

TEST_CASE("a recv takes only a message of its source and tag") {
  const TestCluster test(3);
  const oc::Group group(test.devices);
  const std::int64_t count = GENERATE(kFew, kMany);
  for (const int source : {0, 1}) {
    for (const int tag : {-1, 0, 7}) {
      group[source].send(oc::full({count}, (100 * source) + tag, test.devices[source]), 2, tag);
    }
  }
  for (const int tag : {7, -1, 0}) {
    for (const int source : {1, 0}) CHECK(is_all(group[2].recv(source, tag), (100 * source) + tag));
  }
}

TEST_CASE("a recv from any rank says whose message it took, and keeps each rank's order") {
  const TestCluster test(3);
  const oc::Group group(test.devices);
  for (int n = 0; n < 10; ++n) {
    for (const int source : {1, 2}) {
      const oc::Shape shape = {n % 2 == 0 ? kFew : kMany};
      group[source].send(oc::full(shape, (100 * source) + n, test.devices[source]), 0, 3);
    }
  }
  Ints taken(3);
  for (int n = 0; n < 20; ++n) {
    const auto [value, from] = group[0].recv_any(3);
    const std::int64_t source = awaited(from.fetch<std::int64_t>()).at(0);
    CHECK(is_all(value, (100 * source) + taken.at(source)++));
  }
  CHECK(taken == Ints{0, 10, 10});
}

TEST_CASE("the send of a failed tensor fails its recv alone, in its place in the order") {
  const TestCluster test(2);
  const oc::Group group(test.devices);
  const oc::Device& a = test.devices[0];
  for (const oc::Tensor& x : {oc::full({kMany}, 1, a), failing_op(a), oc::full({kFew}, 3, a)}) {
    group[0].send(x, 1);
  }
  CHECK(is_all(group[1].recv(0), 1));
  const oc::Error error = failure_of(group[1].recv(0));
  CHECK(error.op() == "floor_divide");
  CHECK(error.worker() == "w1");
  CHECK(is_all(group[1].recv(0), 3));
  CHECK_NOTHROW(test.cluster.sync());
}

TEST_CASE("a send that is cancelled fails a recv outside its scope, in its place in the order") {
  const TestCluster test(2);
  const oc::Group group(test.devices);
  const oc::Scope scope;
  scope.run([&] { group[0].send(oc::full({kMany}, 1, test.devices[0]), 1); });
  REQUIRE(eventually([&] { return test.workers[0]->usage().used_bytes >= kMany * 8UL; }));
  scope.cancel();
  REQUIRE(eventually([&] { return test.workers[0]->usage().used_bytes == 0; }));
  group[0].send(oc::full({kFew}, 2, test.devices[0]), 1);
  CHECK(failure_of(group[1].recv(0)).code() == ErrorCode::kCancelled);
  CHECK(is_all(group[1].recv(0), 2));
}

TEST_CASE("a recv that expects another shape fails, and shows both") {
  const TestCluster test(2);
  const oc::Group group(test.devices);
  group[0].send(oc::arange(4, test.devices[0]), 1);
  group[0].send(oc::arange(5, test.devices[0]), 1);
  const oc::TensorInfo expected{"", DType::kInt64, {5}};
  CHECK_THAT(failure_of(group[1].recv(0, 0, expected)).what(),
             Contains("int64(4,)") && Contains("int64(5,)"));
  CHECK(awaited(group[1].recv(0, 0, expected).fetch<std::int64_t>()) == iota(5));
}

TEST_CASE("at the group's deadline, a send or a recv names the rank and tag that it awaited") {
  const TestCluster test(2);
  const oc::Group group(test.devices, {.timeout = 500ms});
  group[0].send(oc::arange(GENERATE(kFew, kMany), test.devices[0]), 1, 4);
  const oc::Error recv = failure_of(group[1].recv(0, 5));
  CHECK(recv.code() == ErrorCode::kDeadlineExceeded);
  CHECK_THAT(recv.what(), Contains("rank 0 (worker w1) did not send tag 5"));

  const oc::Error send = error_of([&] { test.cluster.sync(); });
  CHECK(send.code() == ErrorCode::kDeadlineExceeded);
  CHECK_THAT(send.what(), Contains("rank 1 (worker w2) did not receive tag 4"));
}

TEST_CASE("a recv past its scope's deadline leaves the next message to the next recv") {
  const TestCluster test(2);
  const oc::Group group(test.devices);
  const oc::Tensor late = oc::Scope(300ms).run([&] { return group[1].recv(0); });
  CHECK(failure_of(late).code() == ErrorCode::kDeadlineExceeded);
  group[0].send(oc::full({kFew}, 9, test.devices[0]), 1);
  CHECK(is_all(group[1].recv(0), 9));
}
