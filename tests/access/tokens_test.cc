// Named tokens: what each may do, its quota, and changing them under a running worker.
#include <fmt/format.h>

#include <csignal>

#include "tests/cluster/raw_session.h"
#include "tests/support/built.h"

namespace {

std::string entry(const std::string& name, const std::string& more = "") {
  return fmt::format("{0}:\n  token: the-secret-token-of-{0}\n{1}", name, more);
}

struct SharedWorker {
  oc::ConnectOptions as(const std::string& name) const {
    return {.token_file = files.write(name, "the-secret-token-of-" + name),
            .connect_timeout = kPatience};
  }
  oc::Cluster connect(const std::string& name) const {
    return oc::connect({worker.address()}, as(name));
  }

  // Returns what the worker has logged of it.
  std::string reload(const std::string& tokens) {
    const std::size_t before = worker.process().err().size();
    const auto news = [&] { return worker.process().err().substr(before); };
    files.write("tokens.yaml", tokens);
    worker.process().signal(SIGHUP);
    REQUIRE(eventually(
        [&] { return news().contains("reloaded") || news().contains("changed nothing"); }));
    return news();
  }

  Scratch files;
  const std::string usual =
      entry("alice", "  quota: 8MiB\n") + entry("bob") + entry("root", "  role: admin\n");
  WorkerProcess worker{{.flags = {"--named-tokens=" + files.write("tokens.yaml", usual)}}};
};

oc::Device device_of(const oc::Cluster& cluster) { return cluster.devices().at(0); }

void allocate(std::int64_t count, const oc::Cluster& cluster) {
  const oc::Tensor ones = mebibytes(count, device_of(cluster));
  cluster.sync();
}

ErrorCode code_thrown_by(const std::function<void()>& action) { return error_of(action).code(); }

TEST_CASE_METHOD(SharedWorker,
                 "only its owner or an admin replaces or removes a published object") {
  const oc::Cluster alice = connect("alice"), bob = connect("bob"), root = connect("root");
  const auto publish = [](const oc::Cluster& cluster, std::int64_t value) {
    oc::publish("x", oc::asarray(Ints{value}, {1}, device_of(cluster))).get();
  };
  publish(alice, 1);

  const oc::Error refusal = error_of([&] { publish(bob, 2); });
  CHECK(refusal.code() == ErrorCode::kPermissionDenied);
  CHECK_THAT(refusal.what(), Contains("\"x\" belongs to the token \"alice\""));
  CHECK(code_thrown_by([&] { device_of(bob).unpublish("x").get(); }) ==
        ErrorCode::kPermissionDenied);
  CHECK(ints(bob.lookup("x")) == Ints{1});

  // An admin's replacement doesn't take the name from its owner.
  publish(root, 3);
  publish(connect("alice"), 4);
  CHECK(ints(bob.lookup("x")) == Ints{4});
  device_of(root).unpublish("x").get();
  publish(bob, 5);
  CHECK(code_thrown_by([&] { publish(alice, 6); }) == ErrorCode::kPermissionDenied);
}

TEST_CASE_METHOD(SharedWorker, "a composite op can't replace another's published object either") {
  const oc::Cluster alice = connect("alice"), bob = connect("bob");
  oc::publish("x", oc::asarray(Ints{1}, {1}, device_of(alice))).get();
  const auto overwrite = oc::function([](const oc::Tensor& x) {
    oc::publish("x", x);
    return x + 1;
  });
  overwrite(oc::asarray(Ints{2}, {1}, device_of(bob)));
  CHECK(code_thrown_by([&] { bob.sync(); }) == ErrorCode::kPermissionDenied);
  CHECK(ints(alice.lookup("x")) == Ints{1});
}

TEST_CASE_METHOD(SharedWorker, "a token's quota covers all its sessions and what they published") {
  const oc::Cluster second = connect("alice"), bob = connect("bob");
  const auto try_for = [&](std::int64_t count) { allocate(count, second); };
  {
    const oc::Cluster first = connect("alice");
    const oc::Tensor held = mebibytes(5, device_of(first));
    oc::publish("kept", held).get();

    const oc::Error shortage = error_of([&] { try_for(4); });
    CHECK(shortage.code() == ErrorCode::kOutOfMemory);
    CHECK_THAT(shortage.what(), Contains("quota of the token \"alice\": wanted 4 MiB") &&
                                    Contains("used 5 MiB") && Contains("limit 8 MiB"));
    try_for(3);
    allocate(64, bob);
  }
  CHECK(code_thrown_by([&] { try_for(4); }) == ErrorCode::kOutOfMemory);
  device_of(second).unpublish("kept").get();
  try_for(8);
}

TEST_CASE_METHOD(SharedWorker, "a token can't leave its publication in another's quota") {
  const oc::Cluster alice = connect("alice"), bob = connect("bob");
  oc::publish("hers", mebibytes(6, device_of(alice))).get();
  const oc::Error refusal = error_of([&] { oc::publish("his", bob.lookup("hers")).get(); });
  CHECK(refusal.code() == ErrorCode::kPermissionDenied);
  CHECK_THAT(refusal.what(), Contains("publish a copy"));

  oc::publish("his", bob.lookup("hers") * 1).get();
  oc::publish("hers too", alice.lookup("hers")).get();
  for (const char* name : {"hers", "hers too"}) device_of(alice).unpublish(name).get();
  bob.sync();
  allocate(8, alice);
}

TEST_CASE_METHOD(SharedWorker, "an op past its token's quota doesn't wait for other tokens' work") {
  const oc::Cluster first = connect("alice"), second = connect("alice"), bob = connect("bob");
  const oc::Tensor held = mebibytes(6, device_of(first));
  first.sync();
  const auto slow = slow_op(device_of(bob), 1h).fetch<float>();
  REQUIRE(eventually([&] { return worker.usage().queued_ops > 0; }));
  CHECK(code_thrown_by([&] { allocate(4, second); }) == ErrorCode::kOutOfMemory);
  bob.abandon();
}

TEST_CASE("the last token can be withdrawn, and its connections go with it") {
  const Scratch files;
  WorkerProcess worker(
      {.flags = {"--token-file", "", "--named-tokens=" + files.write("tokens.yaml", entry("bob"))},
       .yaml = "limits:\n  stranger_timeout: 500ms\n"});
  RawSession bob(worker, "the-secret-token-of-bob");
  REQUIRE(bob.open().ok());

  files.write("tokens.yaml", "");
  worker.process().signal(SIGHUP);
  CHECK(bob.channel->WaitForStateChange(GRPC_CHANNEL_READY,
                                        std::chrono::system_clock::now() + kPatience));
  CHECK(code_of(bob.open()) == ErrorCode::kPermissionDenied);
}

TEST_CASE_METHOD(SharedWorker, "SIGHUP adds tokens and ends the sessions of those that have gone") {
  const oc::Cluster alice = connect("alice"), bob = connect("bob"), root = connect("root");
  const oc::Tensor kept = oc::arange(0, 3, 1, DType::kInt64, device_of(alice));
  CHECK(code_thrown_by([&] { connect("carol"); }) == ErrorCode::kPermissionDenied);

  const std::string log = reload(entry("alice") + entry("carol") + entry("root"));
  CHECK_THAT(log, !Contains("the-secret"));
  connect("carol").sync();
  CHECK(ints(kept) == Ints{0, 1, 2});
  CHECK(code_thrown_by([&] { connect("bob"); }) == ErrorCode::kPermissionDenied);
  const oc::Error ending = error_of([&] { bob.sync(); });
  CHECK(ending.code() == ErrorCode::kPermissionDenied);
  CHECK_THAT(ending.what(), Contains("token was withdrawn"));
  // It is no admin any more.
  CHECK(code_thrown_by([&] { root.sync(); }) == ErrorCode::kPermissionDenied);
}

TEST_CASE_METHOD(SharedWorker, "a token is rotated without ending a session too soon") {
  const oc::Cluster old = connect("bob");
  oc::publish("x", mebibytes(1, device_of(old))).get();
  reload("bob:\n  token: [the-secret-token-of-bob, the-secret-token-of-new-bob]\n");
  const oc::Cluster fresh = connect("new-bob");
  old.sync();

  reload("bob:\n  token: the-secret-token-of-new-bob\n");
  CHECK(code_thrown_by([&] { old.sync(); }) == ErrorCode::kPermissionDenied);
  device_of(fresh).unpublish("x").get();
}

TEST_CASE_METHOD(SharedWorker, "a new quota applies to open sessions and takes nothing away") {
  const oc::Cluster alice = connect("alice");
  const oc::Tensor held = mebibytes(6, device_of(alice));
  const auto try_for = [&](std::int64_t count) { allocate(count, alice); };
  alice.sync();

  reload(entry("alice", "  quota: 2MiB\n"));
  CHECK(code_thrown_by([&] { try_for(1); }) == ErrorCode::kOutOfMemory);
  CHECK(held.fetch<std::uint8_t>().get() == std::vector<std::uint8_t>(6 * kMiB, 1));
  reload(entry("alice"));
  try_for(32);
}

TEST_CASE_METHOD(SharedWorker, "a mistake that SIGHUP finds is logged and changes nothing") {
  const oc::Cluster bob = connect("bob");
  CHECK_THAT(reload(entry("alice", "  qouta: 1GiB\n")),
             Contains("tokens.yaml:3: alice: \"qouta\" is not a key; did you mean quota?"));
  bob.sync();
  connect("bob").sync();
}

TEST_CASE("SIGHUP changes the log level and says which changes need a restart") {
  const Scratch files;
  const std::string address = "unix:" + files / "w.sock";
  const auto configure = [&](const char* more) {
    return files.write("w.yaml", fmt::format("gpus: none\nlisten: {}\n{}", address, more));
  };
  Process worker({built("bin/opchaind"), "--config", configure("log_level: warning\n")});
  const auto visit = [&] { oc::connect({address}, {.connect_timeout = kPatience}).close(); };
  visit();
  CHECK(worker.err().empty());

  configure("log_level: info\nshutdown_grace: 1s\n");
  worker.signal(SIGHUP);
  REQUIRE(eventually([&] { return worker.err().contains("reloaded"); }));
  visit();
  CHECK_THAT(worker.err(), Contains("the change of shutdown_grace takes a restart") &&
                               Contains("session 2 opened"));
}

}  // namespace
