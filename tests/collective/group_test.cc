// How a group's work is ordered, and what it costs its workers.
#include <ctime>
#include <future>
#include <random>

#include "tests/collective/collective_test.h"

namespace {

// Its descriptors, and its mappings of shared memory.
std::size_t handles_of(WorkerProcess& worker) {
  const std::string folder = "/proc/" + std::to_string(worker.process().pid());
  std::size_t count = std::distance(std::filesystem::directory_iterator(folder + "/fd"), {});
  std::ifstream maps(folder + "/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.contains("memfd:")) ++count;
  }
  return count;
}

std::chrono::duration<double> cpu_time_of(const TestCluster& test) {
  std::chrono::duration<double> total{};
  for (const auto& worker : test.workers) total += processor_time(worker->process().pid());
  return total;
}

void check_sleeps(const WorkerSetup& setup, const std::string& engine) {
  const TestCluster test(2, setup);
  const oc::Group idle(test.devices, {.engine = engine}), waiting(test.devices, {.engine = engine});
  REQUIRE(works(idle));
  const Tensors parts = numbered(waiting, kMany);
  const oc::Tensor sum = waiting[0].all_reduce(parts[0]), message = waiting[1].recv(0);

  const auto before = cpu_time_of(test);
  CHECK_FALSE(
      eventually([&] { return cpu_time_of(test) > before + (kSanitized ? 200ms : 50ms); }, 1s));

  waiting[0].send(parts[0], 1);
  waiting[1].all_reduce(parts[1]);
  CHECK(is_all(sum, 3));
  CHECK(is_all(message, 1));
}

// One rank's side of C8. Returns how many of its results are wrong.
int alternate(const oc::Rank& rank, int rounds) {
  std::mt19937 random(rank.index());
  std::vector<oc::Future<Ints>> futures;
  const auto count_in = [](int round) { return round % 101 == 0 ? 10'000 : 2; };
  for (int round = 0; round < rounds; ++round) {
    if (random() % 50 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 2000));
    const oc::Tensor x = oc::full({count_in(round)}, (round * 10) + rank.index(), rank.device());
    const oc::Tensor y = round % 2 == 0 ? rank.broadcast(x, round / 2 % 4) : rank.all_reduce(x);
    futures.push_back(y.fetch<std::int64_t>());
  }
  int wrong = 0;
  for (int round = 0; round < rounds; ++round) {
    if (!futures[round].wait_for(kPatience)) return rounds - round;
    const int expected = round % 2 == 0 ? (round * 10) + (round / 2 % 4) : (round * 40) + 6;
    if (futures[round].get() != Ints(count_in(round), expected)) ++wrong;
  }
  return wrong;
}

}  // namespace

TEST_CASE("C6: a rank that waits in a collective holds no compute thread", "[C6]") {
  const TestCluster test(2, {.flags = {"--threads=1", "--channel=" + GENERATE(group_channels())}});
  const oc::Device &a = test.devices[0], &b = test.devices[1];
  const oc::Group group(test.devices);
  const oc::Tensor waiting = group[1].all_reduce(oc::full({kMiB}, 2, b)) + 1;
  REQUIRE(eventually([&] { return test.workers[1]->usage().used_bytes >= 16 * kMiB; }));

  const oc::Tensor input =
      oc::Scope().run([&] { return (oc::full({kMiB}, 2, b) * 2).to_device(a); });
  CHECK(is_all(group[0].all_reduce(input), 6));
  CHECK(is_all(waiting, 7));
}

TEST_CASE("C8: ranks that run apart through 10000 collectives never mix up their rounds",
          "[C8][heavy]") {
  const TestCluster test(4, on_channel(GENERATE(group_channels())));
  const oc::Group group(test.devices);
  std::array<std::future<int>, 4> ranks;
  for (int rank = 0; rank < 4; ++rank) {
    ranks[rank] = std::async(std::launch::async, alternate, group[rank], 10'000);
  }
  for (std::future<int>& wrong : ranks) CHECK(wrong.get() == 0);
}

TEST_CASE("collectives on separate chains match by the order of their calls, not of their starts") {
  const TestCluster test(2);
  const oc::Group group(test.devices);
  const std::int64_t count = GENERATE(kFew, kMany);
  const Tensors parts = numbered(group, count);
  const oc::Tensor gate = group[0].recv(1, 0, oc::TensorInfo{"", DType::kInt64, {count}});
  const Tensors first = oc::Scope().run([&] { return group.all_reduce({gate * 10, parts[1]}); });
  for (const oc::Tensor& second : group.all_reduce(parts)) CHECK(is_all(second, 3));

  group[1].send(parts[1], 0);
  for (const oc::Tensor& sum : first) CHECK(is_all(sum, 22));
}

TEST_CASE("a barrier holds each rank's chain until the last has reached it") {
  const TestCluster test(2);
  const oc::Group group(test.devices);
  group[0].barrier();
  const oc::Future<Ints> behind = oc::arange(2, test.devices[0]).fetch<std::int64_t>();
  CHECK(oc::Scope().run([&] { return is_all(oc::full({kMany}, 1, test.devices[0]), 1); }));
  CHECK_FALSE(behind.ready());
  group[1].barrier();
  REQUIRE(behind.wait_for(kPatience));
  CHECK(behind.get() == Ints{0, 1});
}

TEST_CASE("dropping groups gives their workers' descriptors and memory back", "[cpu]") {
  const TestCluster test(3, on_channel(GENERATE(group_channels()), "limits: {pool_idle: 50ms}"));
  WorkerProcess& middle = *test.workers[1];
  // A worker keeps some of what its first group sets up.
  REQUIRE(works(oc::Group(test.devices)));
  REQUIRE(eventually([&] { return middle.usage().objects + middle.usage().pooled_bytes == 0; }));
  const std::size_t baseline = handles_of(middle);
  {
    std::vector<oc::Group> groups;
    while (groups.size() < 10) REQUIRE(works(groups.emplace_back(test.devices)));
    CHECK(handles_of(middle) > baseline + 10);
  }
  for (const auto& worker : test.workers) CHECK(worker->becomes_empty());
  CHECK(eventually([&] { return handles_of(middle) <= baseline; }));
}

TEST_CASE("a group that is dropped finishes its collectives first", "[heavy]") {
  const TestCluster test(3, on_channel(GENERATE(group_channels())));
  Tensors sums;
  {
    const oc::Group group(test.devices);
    sums = group.all_reduce(group.all_reduce(numbered(group, kMiB)));
  }
  for (const oc::Tensor& sum : sums) CHECK(is_all(sum, 18));
}

TEST_CASE("a burst of all-reduces waits for memory under a tight limit, and none fails",
          "[heavy]") {
  const TestCluster test(3,
                         {.flags = {on_gpu() ? "--gpu-memory-limit=24MiB" : "--memory-limit=24MiB",
                                    "--channel=" + GENERATE(group_channels())}});
  const oc::Group group(test.devices);
  const Tensors parts = numbered(group, kMiB / 2);
  // The others get as far ahead of this rank as their memory allows.
  slow_op(test.devices[2], 200ms);
  for (int round = 0; round < 30; ++round) group.all_reduce(parts);

  Tensors totals = numbered(group, kMiB / 2);
  for (int round = 0; round < 30; ++round) {
    const Tensors sums = group.all_reduce(parts);
    for (int rank = 0; rank < 3; ++rank) totals[rank] += sums[rank];
  }
  for (int rank = 0; rank < 3; ++rank) CHECK(is_all(totals[rank], rank + 1 + (30 * 6)));
  CHECK_NOTHROW(test.cluster.sync());
  for (const auto& worker : test.workers) CHECK(worker->usage().peak_bytes <= 24 * kMiB);
}

TEST_CASE("a group that is idle, or waits for a rank, uses no CPU") {
  check_sleeps(on_channel(GENERATE(group_channels())), "builtin");
}

TEST_CASE("a UCC group that is idle, or waits for a rank, uses no CPU", "[cpu]") {
  check_sleeps(with_ucc(), "ucc");
}

TEST_CASE("a call of a group's function is one op on each rank") {
  const TestCluster test(3);
  const oc::Group group(test.devices);
  const auto step = group.function([](const oc::Rank& rank, const oc::Tensor& x) {
    const oc::Tensor most = rank.all_reduce(x + rank.index(), Reduction::kMax);
    return rank.broadcast(most - 1, 1);
  });
  Tensors parts = step(numbered(group, GENERATE(kFew, kMany)));
  const auto ops_for = [&](int calls) {
    test.cluster.sync();
    Ints ops;
    for (const auto& worker : test.workers) ops.push_back(worker->usage().ended_ops);
    for (int call = 0; call < calls; ++call) parts = step(std::move(parts));
    test.cluster.sync();
    for (int rank = 0; rank < 3; ++rank)
      ops[rank] = test.workers[rank]->usage().ended_ops - ops[rank];
    return ops;
  };
  Ints expected = ops_for(1);
  for (std::int64_t& ops : expected) ops += 20;
  CHECK(ops_for(21) == expected);
  for (const oc::Tensor& x : parts) CHECK(is_all(x, 4 + 22));
}
