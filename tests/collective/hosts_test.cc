// Transfers and collectives between hosts, each a network namespace.
#include "tests/collective/collective_test.h"
#include "tests/collective/network.h"
#include "tests/collective/reference.h"

namespace {

// Moves at least kMany int64s to each of two hosts.
void check_two_hosts(const std::vector<oc::Device>& devices) {
  const oc::Device &a = devices[0], &b = devices[1];
  for (const std::int64_t count : {kFew, kMany}) {
    const oc::Tensor back = (oc::asarray(iota(count), a).to_device(b) + 1).to_device(a) - 1;
    const bool is_same = awaited(back.fetch<std::int64_t>()) == iota(count);
    CHECK(is_same);
  }
  const oc::Group group(devices);
  CHECK(group[0].channel_to(1) == "tcp");
  CHECK(works(group));
}

}  // namespace

TEST_CASE("ranks interleaved over three hosts match the reference, and share memory within a host",
          "[cpu]") {
  if (!in_own_network()) return;
  const Network network(3, {"10.1.0."});
  const std::array<std::size_t, 5> hosts = {0, 2, 1, 0, 2};
  std::vector<WorkerSetup> setups;
  setups.reserve(hosts.size());
  for (int rank = 0; rank < 5; ++rank) {
    setups.push_back(network.setup("w" + std::to_string(rank), hosts[rank], 7470 + (2 * rank)));
  }
  const Job job(setups);
  const oc::Group group(job.devices);
  for (int rank = 0; rank < 5; ++rank) {
    for (int other = 0; other < 5; ++other) {
      if (other == rank) continue;
      CHECK(group[rank].channel_to(other) == (hosts[rank] == hosts[other] ? "shm" : "tcp"));
    }
  }
  check_collectives(group, 6 * kMiB);
  check_same_bits(group, true);

  // The hosts may route a call with one root differently for each.
  const Tensors parts = numbered(group, 5 * kMany);
  for (int root = 0; root < 5; ++root) {
    CAPTURE(root);
    CHECK(is_all(group.reduce(parts, root), 15));
    for (const oc::Tensor& x : group.broadcast(parts[root])) CHECK(is_all(x, root + 1));
    const Tensors back = group.scatter(group.gather(parts, root));
    for (int rank = 0; rank < 5; ++rank) CHECK(is_all(back[rank], rank + 1));
  }
}

TEST_CASE("D6: ops, transfers and collectives work with IPv6 alone", "[D6][cpu]") {
  if (!std::filesystem::exists("/proc/net/if_inet6")) skip("the kernel has no IPv6");
  if (!in_own_network()) return;
  const Network network(2, {"fd00::"});
  check_two_hosts(Job({network.setup("w1", 0), network.setup("w2", 1)}).devices);
}

TEST_CASE("D6: of two interfaces, peers use the one dialled or else the one advertised",
          "[D6][cpu]") {
  if (!in_own_network()) return;
  const bool advertises = GENERATE(false, true);
  const Network network(2, {"10.1.0.", "10.2.0."});
  std::vector setups = {network.setup("w1", 0), network.setup("w2", 1)};
  for (const std::size_t host : {0, 1}) {
    setups[host].flags.push_back("--listen=" + network.address(host, 1));
    if (advertises) setups[host].flags.push_back("--advertise=" + network.address(host, 1));
  }
  check_two_hosts(Job(setups).devices);
  for (const std::size_t host : {0, 1}) {
    CHECK((network.received_bytes(host, 1) > kMany * sizeof(std::int64_t)) == advertises);
  }
}

TEST_CASE("D6: workers that listen everywhere find each other, though each is called localhost",
          "[D6][cpu]") {
  if (!std::filesystem::exists("/proc/net/if_inet6")) skip("the kernel has no IPv6");
  if (!in_own_network()) return;
  const bool v6 = GENERATE(false, true);
  using Prefixes = std::vector<std::string>;
  const Network network(2, v6 ? Prefixes{"fd00::", "fd01::"} : Prefixes{"10.1.0.", "10.2.0."});
  std::vector setups = {network.setup("w1", 0), network.setup("w2", 1)};
  for (WorkerSetup& setup : setups) setup.listen = v6 ? "[::]:7470" : "0.0.0.0:7470";
  const std::deque<WorkerProcess> workers(setups.begin(), setups.end());
  check_two_hosts(
      oc::connect({network.address(0), network.address(1)}, workers[0].options()).devices());
}

TEST_CASE("D6: a wrong peer address fails a transfer and a group promptly, and names the setting",
          "[D6][cpu]") {
  if (!in_own_network()) return;
  const Network network(2, {"10.1.0."});
  // A closed port, the dialler's own host, a network without a route, and a host that is absent.
  const std::string wrong = GENERATE_REF(network.address(0, 0, 9000), std::string("127.0.0.1:7470"),
                                         std::string("10.9.0.1:7470"), network.address(50));
  CAPTURE(wrong);
  std::vector setups = {network.setup("w1", 0), network.setup("w2", 1)};
  setups[0].flags.push_back("--advertise=" + wrong);
  for (WorkerSetup& setup : setups) setup.yaml = "limits: {peer_timeout: 2s}";
  const Job job(setups);
  const oc::Device &a = job.devices[0], &b = job.devices[1];

  const auto check = [&](const oc::Error& error) {
    CHECK_THAT(error.what(), Contains(wrong) && Contains("advertise"));
  };
  const auto took = timed([&] {
    const Tensors moved = {oc::arange(kFew, a).to_device(b), oc::arange(kMany, a).to_device(b)};
    check(error_of([&] { const oc::Group group(job.devices); }));
    for (const oc::Tensor& x : moved) check(failure_of(x));
  });
  CHECK(took < 8s);
  CHECK(is_all(oc::full({kMany}, 7, b).to_device(a), 7));
}
