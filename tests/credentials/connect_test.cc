// The client library with the folders that `opchainctl credentials create` makes.
#include <csignal>

#include "tests/credentials/credentials_folder.h"
#include "tests/support/worker_process.h"
#include "tests/unit/system/scoped_variable.h"

namespace opchain::testing {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;
using namespace std::chrono_literals;

// Its certificates don't hold 127.0.0.1, so each worker is reached as NAME@127.0.0.1.
struct Secured : CredentialsFolder {
  Secured() {
    create({"--node", "n1", "--node", "n2", "--admin", "root", "--client", "null=64MiB"});
  }

  WorkerSetup node(const std::string& name) const {
    return {.name = name, .flags = {"--credentials", root / "nodes" / name, "--mutual-tls=true"}};
  }
  // The lease outlasts any test, so no error comes from that.
  ConnectOptions user(const std::string& name) const {
    return {.credentials = root / "users" / name, .lease = 1h, .connect_timeout = kPatience};
  }
  static std::string refusal(const std::string& address, const ConnectOptions& options) {
    const auto start = std::chrono::steady_clock::now();
    const Error error = error_of([&] { connect({address}, options); });
    CHECK(std::chrono::steady_clock::now() - start < options.connect_timeout / 2);
    CHECK(error.code() == ErrorCode::kPermissionDenied);
    return error.what();
  }

  ScopedVariable no_folder{"OPCHAIN_CREDENTIALS", ""};
  ScopedVariable no_token{"OPCHAIN_TOKEN_FILE", ""};
};

TEST_CASE_METHOD(Secured, "created credentials carry ops, transfers and collectives") {
  const WorkerProcess first(node("n1"));
  WorkerProcess second(node("n2"));
  const Cluster cluster =
      connect({"n1@" + first.address(), "n2@" + second.address()}, user("null"));
  const Device a = cluster.devices()[0];
  const Device b = cluster.devices()[1];
  for (const std::int64_t size : {4, 1 << 21}) {
    const std::vector<float> ones(size, 1);
    const Tensor x = asarray(ones, {size}, a);
    const std::vector<Tensor> sums = Group({a, b}).all_reduce({x, x.to_device(b)});
    CHECK(((sums[1] - 1.0f).fetch<float>().get() == ones));
  }
  const Tensor beyond_quota = arange(0, 1 << 25, 1, DType::kFloat32, a);
  CHECK(error_of([&] { cluster.sync(); }).code() == ErrorCode::kOutOfMemory);

  cluster.remove(second.address());
  CHECK(cluster.devices() == std::vector{a});
  CHECK(eventually([&] { return second.process().err().contains("session 1 ended"); }));
}

TEST_CASE_METHOD(Secured, "D7: a client that lacks something is told what, at once") {
  const WorkerProcess worker(node("n1"));
  const std::string address = "n1@" + worker.address();
  CHECK_THAT(refusal(worker.address(), user("root")), Contains("127.0.0.1") && Contains("TLS"));
  CHECK_THAT(refusal("n2@" + worker.address(), user("root")), Contains("n2") && Contains("TLS"));
  CHECK_THAT(refusal(address, {.connect_timeout = kPatience}), Contains("OPCHAIN_CREDENTIALS"));
  CHECK_THAT(refusal(address, Secured().user("root")), Contains("handshake"));

  const WorkerProcess plain;
  CHECK_THAT(refusal(plain.address(), user("root")), Contains("TLS") && !Contains("OPCHAIN_"));

  write("users/root/token", "not-a-token-of-this-cluster");
  CHECK_THAT(refusal(address, user("root")), Contains("wrong token") && !Contains("not-a-token"));
  fs::remove(root / "users/root/token");
  CHECK_THAT(refusal(address, user("root")), Contains("OPCHAIN_TOKEN_FILE"));
}

TEST_CASE_METHOD(Secured, "what is given comes before what a variable says") {
  const auto token = [](const fs::path& file, const fs::path& folder) {
    const Identity identity = resolve_identity(file, folder).value_or_throw();
    CHECK(identity.tls);
    return identity.token;
  };
  const ScopedVariable folder("OPCHAIN_CREDENTIALS", root / "users/null");
  CHECK(token({}, {}) == token_of("null"));
  CHECK(token({}, root / "authority").empty());

  const ScopedVariable file("OPCHAIN_TOKEN_FILE", scratch.write("a", "from-the-variable"));
  CHECK(token({}, {}) == "from-the-variable");
  CHECK(token({}, root / "authority") == "from-the-variable");
  CHECK(token({}, root / "users/root") == token_of("root"));
  CHECK(token(scratch.write("b", "from-the-argument"), root / "users/root") == "from-the-argument");
}

TEST_CASE_METHOD(Secured, "a Unix socket and a launched worker ignore the caller's variables") {
  const ScopedVariable folder("OPCHAIN_CREDENTIALS", scratch / "absent");
  const ScopedVariable metrics("OPCHAIN_METRICS", "nonsense:port");
  const WorkerProcess local({.tcp = false});
  CHECK(connect({local.address()}).devices().size() == 1);
  const Cluster launched = launch(1, {.threads = 1, .tcp = true});
  CHECK_THAT(error_of([&] { launched.add(launched.devices()[0].address()); }).what(),
             Contains("OPCHAIN_CREDENTIALS: ") && Contains("absent"));
}

TEST_CASE_METHOD(Secured, "a session that is shut out ends for good") {
  WorkerProcess worker(node("n1"));
  const Cluster cluster = connect({"n1@" + worker.address()}, user("null"));
  const Device device = cluster.devices()[0];
  const Tensor x = arange(0, 4, 1, DType::kFloat32, device);
  cluster.sync();

  const auto withdraw_token = [&] {
    write("nodes/n1/tokens.yaml", "a: {token: 0123456789abcdef}");
  };
  SECTION("its token is withdrawn") {
    withdraw_token();
    worker.process().signal(SIGHUP);
  }
  SECTION("its token is refused when it reconnects") {
    worker.kill();
    withdraw_token();
    worker.restart();
  }
  SECTION("its handshake is refused when it reconnects") {
    worker.kill();
    fs::copy(Secured().root / "nodes", root / "nodes",
             fs::copy_options::recursive | fs::copy_options::overwrite_existing);
    worker.restart();
  }
  REQUIRE(eventually([&] { return !device.alive(); }));
  CHECK(error_of([&] { cluster.sync(); }).code() == ErrorCode::kPermissionDenied);
  CHECK(error_of([&] { x.fetch<float>().get(); }).code() == ErrorCode::kPermissionDenied);
}

}  // namespace
}  // namespace opchain::testing
