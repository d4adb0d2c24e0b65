// How workers are launched, joined and left.
#include <sys/stat.h>

#include <csignal>

#include "tests/cluster/cluster_test.h"
#include "tests/support/built.h"

namespace {

bool exists(const std::string& unix_address) {
  return std::filesystem::exists(unix_address.substr(std::string_view("unix:").size()));
}

}  // namespace

TEST_CASE("launched workers compute, and end with their cluster", "[cpu]") {
  const bool tcp = GENERATE(false, true);
  const oc::Cluster cluster = oc::launch(2, {.tcp = tcp});
  const oc::Device a = cluster.devices()[0], b = cluster.devices()[1];
  const oc::Tensor x = oc::asarray(Floats{1, 2, 3, 4}, {2, 2}, a);
  const oc::Tensor y = (oc::matmul(x, x) + 1.0F).to_device(b);
  const oc::Future<Floats> values = y.fetch<float>();
  CHECK(a.address().starts_with(tcp ? "127.0.0.1:" : "unix:"));

  cluster.close();
  CHECK(values.get() == Floats{8, 11, 16, 23});
  CHECK(error_of([&] { floats(y); }).code() == ErrorCode::kSessionClosed);
  CHECK(error_of([&] { cluster.sync(); }).code() == ErrorCode::kSessionClosed);
  CHECK(error_of([&] { oc::connect({a.address()}, {.connect_timeout = 200ms}); }).code() !=
        ErrorCode::kPermissionDenied);
}

TEST_CASE("a launched worker ends when its parent is killed, and not before", "[cpu]") {
  const Scratch tmp;
  Process parent({built("tests/bin/doomed_client")}, {"TMPDIR=" + tmp.path().string()});
  REQUIRE(eventually([&] { return parent.out().ends_with('\n'); }));
  const std::string address = parent.out().substr(0, parent.out().size() - 1);
  const oc::Cluster visitor = oc::connect({address});
  const oc::Future<Floats> pending = slow_op(visitor.devices()[0], 600s).fetch<float>();
  CHECK(oc::Scope().run([&] { return ints(oc::arange(2, visitor.devices()[0])); }) == Ints{0, 1});

  parent.signal(SIGKILL);
  const oc::Error error = error_of([&] { pending.get(); });
  CHECK(error.code() == ErrorCode::kWorkerLost);
  // Under a sanitizer the worker may miss its moment to say why, and then the lease runs out.
  if (!kSanitized) CHECK_THAT(error.what(), Contains("has shut down"));
  CHECK(eventually([&] { return !exists(address); }));
}

TEST_CASE("a launch that fails says why", "[cpu]") {
  CHECK_THROWS_WITH(oc::launch(1, {.program = "/no/such/opchaind"}), Contains("/no/such/opchaind"));
  CHECK_THROWS_WITH(oc::launch(2, {.arguments = {"--threads=many"}}), Contains("status 2"));
  CHECK_THROWS_WITH(oc::launch(0), Contains("not 0"));
}

TEST_CASE("with no settings, a worker and a client meet at an owner-only socket", "[cpu]") {
  const Scratch tmp;
  Process worker({built("bin/opchaind")}, {"TMPDIR=" + tmp.path().string()});
  const std::string socket = tmp / ("opchain-" + std::to_string(::geteuid()) + "/worker.sock");
  ::setenv("TMPDIR", tmp.path().c_str(), 1);
  const oc::Cluster cluster = oc::connect({}, {.connect_timeout = kPatience});
  ::unsetenv("TMPDIR");

  CHECK(cluster.devices().at(0).address() == "unix:" + socket);
  using std::filesystem::perms;
  CHECK((std::filesystem::status(socket).permissions() & (perms::group_all | perms::others_all)) ==
        perms::none);
  CHECK_THROWS_WITH(cluster.devices()[0].load_header("x.npy").get(), Contains("data_dir"));
}

TEST_CASE("workers can be added and removed", "[cpu]") {
  const WorkerProcess first, second;
  const oc::Cluster cluster = first.connect();
  const oc::Device added = cluster.add(second.address()).at(0);
  CHECK(cluster.devices().size() == 2);
  CHECK_THROWS_WITH(cluster.add(second.address()), Contains("already"));

  const oc::Tensor left = oc::arange(2, added);
  const oc::Tensor kept = left.to_device(cluster.devices()[0]);
  cluster.remove(second.address());
  CHECK(ints(kept) == Ints{0, 1});
  CHECK(error_of([&] { ints(left); }).code() == ErrorCode::kSessionClosed);
  CHECK(eventually([&] { return second.usage().sessions == 0; }));
  CHECK_THROWS_WITH(cluster.remove(second.address()), Contains("not in the cluster"));
  CHECK_NOTHROW(cluster.sync());
}

TEST_CASE("connecting fails as a whole, naming the worker that isn't there", "[cpu]") {
  const WorkerProcess present;
  WorkerProcess absent;
  absent.terminate();
  oc::ConnectOptions options = present.options();
  options.connect_timeout = 1s;
  CHECK_THROWS_WITH(oc::connect({present.address(), absent.address()}, options),
                    Contains(absent.address()));
  CHECK(eventually([&] { return present.usage().sessions == 0; }));
}

TEST_CASE("an idle client keeps its session for many leases", "[cpu]") {
  const TestCluster test(1, {}, 1s);
  const oc::Tensor x = oc::arange(2, test.devices[0]);
  CHECK_FALSE(eventually([&] { return !test.devices[0].alive(); }, 3s));
  CHECK(ints(x) == Ints{0, 1});
}

TEST_CASE("removing a worker waits for the tensors that are moving off it", "[cpu]") {
  const TestCluster test(2);
  const oc::Tensor moved = mebibytes(64, test.devices[0]).to_device(test.devices[1]);
  test.cluster.remove(test.devices[0].address());
  CHECK(oc::sum(moved).item<std::uint64_t>() == 64 * kMiB);
}
