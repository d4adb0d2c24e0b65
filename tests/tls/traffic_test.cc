// What passes over TLS, and how its connections come and go.
#include <csignal>

#include "tests/support/proxy.h"
#include "tests/tls/tls_test.h"

namespace {

std::string each_channel() {
  return "--channel=" + GENERATE(as<std::string>(), "shm", "tcp", "grpc");
}

WorkerSetup with_tls(const std::string& channel, std::string yaml = {}) {
  return {.flags = {channel, "--mutual-tls=true"},
          .yaml = std::move(yaml),
          .tls = Authority::usual().issue()};
}

void reload(WorkerProcess& worker, const TlsFiles& files, const std::string& outcome = "reloaded") {
  const News news(worker);
  save(files, worker.credentials());
  worker.process().signal(SIGHUP);
  news.await(outcome);
}

// Both ports of a worker, at 127.0.0.2.
struct Tap {
  explicit Tap(const WorkerProcess& worker)
      : grpc(worker.address(), Proxy::kSamePort),
        bulk(to_string(bulk_address(address_of(worker))), Proxy::kSamePort) {
    grpc.record();
    bulk.record();
  }

  Proxy grpc, bulk;
};

}  // namespace

TEST_CASE("tensors cross the wire by the best channel, and with TLS can't be read there") {
  const std::string channel = each_channel();
  // Without TLS, the same search finds them.
  const bool encrypted = GENERATE(true, false);
  CAPTURE(channel, encrypted);
  const WorkerSetup setup = encrypted ? with_tls(channel) : WorkerSetup{.flags = {channel}};
  const WorkerProcess first(setup), second(setup);
  Tap tap(first);
  const oc::Cluster cluster = oc::connect({tap.grpc.address(), second.address()}, first.options());
  const std::vector<oc::Device> devices = cluster.devices();

  const Ints values = iota(kLarge);
  const std::string_view sample(reinterpret_cast<const char*>(&values[kLarge / 3]), 32);
  const oc::Tensor x = oc::asarray(values, devices[0]);
  const std::array<std::function<bool()>, 4> steps = {
      [&] { return are_equal(oc::asarray(values, devices[0]), x); },
      [&] { return ints(x) == values; },
      [&] { return ints(x.to_device(devices[1])) == values; },
      [&] { return ints(oc::Group(devices).broadcast(x)[1]) == values; },
  };
  Proxy& carrier = channel == "--channel=grpc" ? tap.grpc : tap.bulk;
  cluster.sync();
  for (const auto& step : steps) {
    CAPTURE(&step - steps.data());
    tap.grpc.record();
    tap.bulk.record();
    CHECK(step());
    const std::string seen = carrier.recorded();
    if (channel == "--channel=shm") {
      CHECK(seen.size() + tap.grpc.recorded().size() < kLarge);
    } else {
      CHECK(seen.size() >= kLarge * sizeof values[0]);
      CHECK((!seen.contains(sample)) == encrypted);
    }
  }
  CHECK(reduces(oc::Group(devices)));
}

TEST_CASE("a bulk connection changes its keys without losing a byte") {
  const WorkerProcess worker(with_tls("--channel=tcp"));
  Proxy grpc(worker.address(), Proxy::kSamePort);
  const Proxy bulk(to_string(bulk_address(address_of(worker))), Proxy::kSamePort);
  grpc.record();
  const oc::Cluster cluster = oc::connect({grpc.address()}, worker.options());
  const oc::Tensor x = oc::arange(kLarge, cluster.devices()[0]);
  const Ints expected = iota(kLarge);
  // They change after 256 MiB.
  for (int round = 0; round < 34; ++round) {
    Ints got(kLarge);
    x.fetch(std::span(got)).get();
    REQUIRE((got == expected));
  }
  // A fetch whose connection had broken would have gone on this way.
  CHECK(grpc.recorded().size() < kLarge);
}

TEST_CASE("a certificate for a name serves at any address, for clients and for peers") {
  WorkerSetup setup = with_tls(each_channel());
  const Authority intermediate(&Authority::usual());
  setup.tls = intermediate.issue({.names = {"opchain"}});
  const WorkerProcess first(setup), second(setup);
  CHECK_THAT(error_of([&] { first.connect(); }).what(), Contains("is not for \"127.0.0.1\""));
  const oc::Cluster cluster =
      oc::connect({"opchain@" + first.address(), "opchain@" + second.address()}, first.options());
  CHECK(moves(cluster.devices()[0], cluster.devices()[1]));
  CHECK(reduces(oc::Group(cluster.devices())));
}

TEST_CASE("without mutual_tls, a client needs only the authority") {
  const WorkerProcess worker({.flags = {"--channel=tcp"},
                              .listen = GENERATE("127.0.0.1:0", "[::1]:0"),
                              .tls = Authority::usual().issue()});
  const Scratch files;
  oc::ConnectOptions options = worker.options();
  options.credentials = save({Authority::usual().root(), "", ""}, files.path());
  const oc::Cluster cluster = oc::connect({worker.address()}, options);
  CHECK((ints(oc::asarray(iota(kLarge), cluster.devices()[0])) == iota(kLarge)));
}

TEST_CASE("SIGHUP swaps certificates and the authority under a session that runs on") {
  const TestCluster job(2, with_tls("--channel=" + GENERATE(as<std::string>(), "tcp", "grpc")));
  const oc::Group group(job.devices);
  REQUIRE(moves(job.devices[0], job.devices[1]));
  WorkerProcess& first = *job.workers[0];
  const Scratch files;
  oc::ConnectOptions old = first.options();
  old.credentials = save(Authority::usual().issue(), files / "old");

  const Authority next;
  TlsFiles torn = next.issue();
  torn.key = next.issue().key;
  reload(first, torn, "is not the key");
  CHECK_NOTHROW(oc::connect({first.address()}, old));

  for (const auto& worker : job.workers) reload(*worker, next.issue());
  CHECK(reduces(group));
  CHECK(moves(job.devices[0], job.devices[1]));
  // These need new connections between the workers.
  CHECK(moves(job.devices[1], job.devices[0]));
  CHECK(reduces(oc::Group(job.devices)));

  CHECK_NOTHROW(first.connect());
  const auto refusal = [&] { return error_of([&] { oc::connect({first.address()}, old); }); };
  CHECK_THAT(refusal().what(), Contains("from another authority"));
  save(trusting(next, Authority::usual().issue()), old.credentials);
  CHECK_THAT(refusal().what(), Contains("doesn't accept this end's certificate"));
}

TEST_CASE("a stalled handshake is cut in time, and a peer that has shown its ticket is not") {
  const std::string channel = "--channel=" + GENERATE(as<std::string>(), "tcp", "grpc");
  const TestCluster job(2, with_tls(channel, "limits: {stranger_timeout: 2s}"));
  const oc::Group group(job.devices);
  const std::uint16_t port = address_of(*job.workers[0]).port;
  std::vector<oc::Descriptor> strangers;
  strangers.push_back(connect_to(port));
  if (channel == "--channel=tcp") strangers.push_back(connect_to(port + 1));
  // A long record that trickles in.
  for (const auto& socket : strangers) REQUIRE(::write(socket.get(), "\x16\3\1\x3f\xff", 5) == 5);
  for (const auto& socket : strangers) {
    CHECK(eventually(
        [&] { return is_cut(socket) || ::send(socket.get(), "", 1, MSG_NOSIGNAL) < 0; }, 9s));
  }
  CHECK(reduces(group));
}

TEST_CASE("too many strangers at the bulk port lose their oldest, and keep no client out") {
  const WorkerProcess worker(with_tls("--channel=tcp", "limits: {stranger_timeout: 1h}"));
  std::vector<oc::Descriptor> strangers;
  while (strangers.size() < oc::Limits::kMaxStrangers + 1) {
    strangers.push_back(connect_to(bulk_address(address_of(worker)).port));
  }
  CHECK(eventually([&] { return is_cut(strangers[0]); }));
  CHECK_FALSE(is_cut(strangers[1]));

  Tap tap(worker);
  const oc::Cluster cluster = oc::connect({tap.grpc.address()}, worker.options());
  CHECK((ints(oc::arange(kLarge, cluster.devices()[0])) == iota(kLarge)));
  CHECK(tap.bulk.recorded().size() > kLarge);
  CHECK(is_cut(strangers[1]));
  CHECK_FALSE(is_cut(strangers.back()));
}
