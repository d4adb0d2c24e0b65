// Waits that only the runtime itself can end, and connections that only it can close.
#include <csignal>

#include "tests/cluster/cluster_test.h"

namespace {

template <class T>
ErrorCode failure_of(const oc::Future<T>& future) {
  REQUIRE(future.wait_for(kPatience));
  return error_of([&] { future.get(); }).code();
}

std::ptrdiff_t sockets_of(pid_t pid) {
  std::error_code gone;
  const std::filesystem::directory_iterator descriptors("/proc/" + std::to_string(pid) + "/fd");
  return std::ranges::count_if(descriptors, [&](const std::filesystem::path& descriptor) {
    return read_symlink(descriptor, gone).native().starts_with("socket:");
  });
}

}  // namespace

TEST_CASE("a batch that is too long for the worker ends its session, and isn't sent for ever",
          "[cpu]") {
  const TestCluster test(1);
  const oc::Index endless(2 * kMiB, INT64_MAX);
  const oc::Tensor x = test.devices[0].load("x.npy", {.index = endless});
  CHECK(failure_of(x.fetch()) == ErrorCode::kLimitExceeded);
  CHECK(test.workers[0]->usage().queued_ops == 0);
}

TEST_CASE("a cancelled function fails the recvs of the sends that it never reached", "[cpu]") {
  const TestCluster test(2);
  const oc::Group group(test.devices);
  const oc::Rank sender = group[0];
  const oc::Rank receiver = group[1];
  const oc::Tensor x = oc::arange(3, sender.device());
  const oc::TensorInfo expected{"", DType::kInt64, {3}};
  const auto send_around_a_wait = oc::function([&](const oc::Tensor& first) {
    sender.send(first, 1);
    sender.send(sender.recv(1, 7, expected), 1);
  });

  const bool starts = GENERATE(true, false);
  const oc::Scope scope;
  scope.run([&] { send_around_a_wait(starts ? x : sender.recv(1, 8, expected)); });
  if (starts) CHECK(ints(receiver.recv(0)) == iota(3));
  scope.cancel();
  if (!starts) CHECK(failure_of(receiver.recv(0).fetch()) == ErrorCode::kCancelled);
  CHECK(failure_of(receiver.recv(0).fetch()) == ErrorCode::kCancelled);

  // The next message has kept its place.
  sender.send(x + 1, 1);
  CHECK(ints(receiver.recv(0)) == Ints{1, 2, 3});
}

TEST_CASE("cancelling one rank's function with a send in a branch fails the group", "[cpu]") {
  const TestCluster test(2);
  const oc::Group group(test.devices);
  const oc::Rank sender = group[0];
  const auto send_if_asked = oc::function(
      [&](const oc::Tensor& asked) { oc::cond(asked, [&] { sender.send(asked, 1); }, [] {}); });
  const oc::Scope scope;
  scope.run([&] { send_if_asked(sender.recv(1, 0, oc::TensorInfo{"", DType::kBool, {}})); });
  scope.cancel();
  CHECK(failure_of(group[1].recv(0).fetch()) == ErrorCode::kCancelled);
}

TEST_CASE("a wrong argument for a later rank leaves a call's messages in step", "[cpu]") {
  const TestCluster test(2);
  const oc::Group group(test.devices);
  const int source = GENERATE(0, 1);
  const auto pass = group.function([&](const oc::Rank& rank, const oc::Tensor& x) {
    if (rank.index() != source) return rank.recv(source, 0, oc::TensorInfo{"", DType::kInt64, {3}});
    rank.send(x, 1 - source);
    return x;
  });
  const std::vector parts = group.replicate(oc::arange(3, test.devices[0]));
  CHECK(ints(pass(parts)[1 - source]) == iota(3));

  CHECK_THROWS(pass(std::vector{parts[0], parts[0]}));
  CHECK(ints(pass(group.replicate(parts[0] + 1))[1 - source]) == ints(parts[0] + 1));
}

TEST_CASE("an op doesn't wait for ever for memory from a transfer that needs a later send",
          "[cpu]") {
  const TestCluster test(
      2, {.flags = {"--memory-limit=16MiB"}, .yaml = "limits: {placeholder_timeout: 1s}"});
  const oc::Device &a = test.devices[0], &b = test.devices[1];
  const oc::Group group(test.devices);
  const oc::Tensor message = oc::arange(3, a);
  const oc::Tensor most = mebibytes(12, a);

  const oc::Tensor returned = group[1].recv(0).to_device(a);
  const oc::Tensor too_much = mebibytes(12, a);
  group[0].send(message, 1);

  CHECK(failure_of(too_much.fetch()) == ErrorCode::kOutOfMemory);
  CHECK(ints(returned.to_device(b)) == iota(3));
}

TEST_CASE("an op waits for memory behind a slow rank, source or target for as long as that takes",
          "[cpu]") {
  const TestCluster test(2, {.flags = {"--memory-limit=16MiB"},
                             .yaml = "limits: {placeholder_timeout: 100ms, peer_timeout: 1m}"});
  const oc::Device &a = test.devices[0], &b = test.devices[1];
  const oc::Group group(test.devices);
  std::vector parts = {mebibytes(6, a), mebibytes(6, b)};
  test.cluster.sync();

  test.workers[1]->process().signal(SIGSTOP);
  SECTION("rank") { group.all_reduce(std::exchange(parts, {})); }
  SECTION("target") { std::exchange(parts, {})[0].to_device(b); }
  SECTION("source") {
    const oc::Tensor late = oc::full({}, 1, DType::kUInt8, b).to_device(a);
    oc::Scope().run([&] { oc::sum(std::exchange(parts, {})[0] + late); });
  }
  const oc::Future<oc::HostTensor> total = oc::sum(mebibytes(12, a)).fetch();
  CHECK_FALSE(total.wait_for(500ms));
  test.workers[1]->process().signal(SIGCONT);
  CHECK_NOTHROW(total.get());
}

TEST_CASE("giving up on a stopped worker leaves no socket open when it goes on", "[cpu]") {
  WorkerProcess worker;
  const std::ptrdiff_t before = sockets_of(::getpid());
  oc::ConnectOptions options = worker.options();
  options.connect_timeout = 200ms;
  worker.process().signal(SIGSTOP);
  CHECK_THROWS(oc::connect({worker.address()}, options));
  worker.process().signal(SIGCONT);
  worker.connect().close();
  CHECK(eventually([&] { return sockets_of(::getpid()) <= before; }));
}

TEST_CASE("a worker closes its idle connections to peers, time and again", "[cpu]") {
  const TestCluster test(2, {.yaml = "{channel: grpc, limits: {peer_timeout: 1s}}"});
  const oc::Tensor x = oc::arange(3, test.devices[0]);
  test.cluster.sync();
  const pid_t target = test.workers[1]->process().pid();
  const std::ptrdiff_t before = sockets_of(target);
  for (int round = 0; round < 2; ++round) {
    CHECK(ints(x.to_device(test.devices[1])) == iota(3));
    CHECK(eventually([&] { return sockets_of(target) <= before; }));
  }
}
