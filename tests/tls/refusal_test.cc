// Whom a worker with credentials turns away, on each path, and what both ends learn of it.
#include <cmath>
#include <csignal>
#include <future>

#include "proto/bulk/dialer.h"
#include "proto/refusal.h"
#include "tests/cluster/raw_session.h"
#include "tests/support/built.h"
#include "tests/tls/tls_test.h"

namespace {

namespace wire = oc::wire;

constexpr char kWrongToken[] = "not-the-token-of-this-worker";

// How a caller's credentials can be wrong for a worker with `mutual_tls`.
struct Misfit {
  std::optional<TlsFiles> files;
  std::string name;
  // What the caller is told on the gRPC port, and what the worker logs on the bulk port.
  std::string told;
  std::string logged;
  // Whether a client gets as far as to dial with them.
  bool loads = true;
};

std::vector<Misfit> misfits() {
  const Authority& usual = Authority::usual();
  return {
      {Authority().issue(), "", "from another authority", "doesn't trust the authority"},
      {usual.issue(), "elsewhere", "is not for \"elsewhere\"", "bad certificate"},
      {TlsFiles{usual.root(), "", ""}, "", "demands a client certificate", "showed no certificate"},
      {trusting(usual, Authority().issue()), "", "doesn't accept this end's certificate",
       "from another authority"},
      {usual.issue({.first_day = -2, .last_day = -1}), "", "doesn't accept this end's certificate",
       "has expired", false},
      {std::nullopt, "", "it speaks TLS", "doesn't speak TLS"},
  };
}

WorkerSetup mutual() { return {.flags = {"--mutual-tls=true"}, .tls = Authority::usual().issue()}; }

void check_keeps_secrets(WorkerProcess& worker, const std::string& message = "") {
  const std::string key = worker.tls()->files()->key.substr(80, 12);
  CHECK_THAT(worker.process().err() + message,
             !Contains(kToken) && !Contains(kWrongToken) && !Contains(key));
}

// As a client and as an admin. Neither waits for its timeout, which is longer than a test's.
void check_refused(WorkerProcess& worker, const std::string& address, oc::ConnectOptions options,
                   const std::string& told, const std::string& logged) {
  options.connect_timeout = 1h;
  const News of_client(worker);
  const oc::Error error = error_of([&] { oc::connect({address}, options); });
  CHECK(error.code() == ErrorCode::kPermissionDenied);
  CHECK_THAT(error.what(), Contains(told));
  of_client.await(logged);

  const News of_admin(worker);
  const Finished tool =
      run({built("bin/opchainctl"), "status", "--timeout=1h"},
          {"OPCHAIN_WORKERS=" + address, "OPCHAIN_CREDENTIALS=" + std::string(options.credentials),
           "OPCHAIN_TOKEN_FILE=" + std::string(options.token_file)});
  CHECK(tool.status != 0);
  CHECK_THAT(tool.out + tool.err, Contains(told));
  of_admin.await(logged);
  if (worker.tls() != nullptr) check_keeps_secrets(worker, error.what() + tool.out + tool.err);
}

wire::Detached ask(wire::Reactor& reactor, oc::Address address, std::shared_ptr<wire::Tls> tls,
                   v1::BulkRequest request, std::promise<oc::Status> outcome) {
  const oc::BulkRoute route{"", to_string(bulk_address(address))};
  auto pipe = co_await wire::dial_bulk(reactor, route, oc::Channel::kTcp, 0, tls);
  if (!pipe.ok()) co_return outcome.set_value(pipe.status());
  wire::Conversation conversation(reactor, std::move(*pipe));
  conversation.patience = kPatience;
  v1::BulkReply reply;
  const oc::Status status = co_await conversation.ask(request, reply);
  outcome.set_value(status.ok() && reply.has_error() ? wire::decode(reply.error()) : status);
}

// Why a request on a new bulk connection failed.
std::string bulk_refusal(const oc::Address& address, const std::optional<TlsFiles>& files,
                         const v1::BulkRequest& request = parse<v1::BulkRequest>("kind: GET")) {
  const auto reactor = wire::Reactor::make();
  std::promise<oc::Status> outcome;
  std::future<oc::Status> future = outcome.get_future();
  ask(*reactor, address, files ? wire::Tls::make(*files) : nullptr, request, std::move(outcome));
  const oc::Status status = future.get();
  REQUIRE_FALSE(status.ok());
  return status.message();
}

}  // namespace

TEST_CASE("D7: over TLS, a client or an admin with no token or a wrong one is refused", "[D7]") {
  WorkerProcess worker(mutual());
  const Scratch files;
  oc::ConnectOptions options = worker.options();
  options.token_file = "";
  check_refused(worker, worker.address(), options, "token", "without a token");
  options.token_file = files.write("token", kWrongToken);
  check_refused(worker, worker.address(), options, "token", "with a wrong token");
}

TEST_CASE("D7: a client or an admin with the wrong credentials is told why at once", "[D7]") {
  WorkerProcess worker(mutual());
  const Scratch files;
  for (const Misfit& misfit : misfits()) {
    CAPTURE(misfit.logged);
    oc::Address address = address_of(worker);
    address.name = misfit.name;
    oc::ConnectOptions options = worker.options();
    options.credentials = misfit.files ? save(*misfit.files, files.path()) : "";
    if (misfit.loads) {
      check_refused(worker, to_string(address), options, misfit.told, "TLS handshake failed");
    } else {
      const oc::Status refusal =
          wire::find_refusal(address, wire::Tls::make(*misfit.files), kPatience);
      REQUIRE(code_of(refusal) == ErrorCode::kPermissionDenied);
      CHECK_THAT(refusal.message(), Contains(misfit.told));
    }
    // The worker logs no more than 20 lines a second.
    REQUIRE(worker.terminate() == 0);
    worker.restart();
  }
  CHECK(wire::find_refusal(address_of(worker), worker.tls()).ok());
}

TEST_CASE("D7: the bulk port refuses and logs the wrong credentials, and a wrong ticket", "[D7]") {
  WorkerProcess worker(mutual());
  for (const Misfit& misfit : misfits()) {
    CAPTURE(misfit.logged);
    oc::Address address = address_of(worker);
    address.name = misfit.name;
    const News news(worker);
    CHECK_THAT(bulk_refusal(address, misfit.files), !Contains("ticket"));
    news.await(misfit.logged);
    CHECK_THAT(news.text(), Contains("refused a TLS handshake") && Contains("from 127.0.0.1:"));
  }

  const News news(worker);
  const TlsFiles fitting = Authority::usual().issue();
  CHECK_THAT(bulk_refusal(address_of(worker), fitting), Contains("without a ticket"));
  RawSession session(worker);
  REQUIRE(session.open().ok());
  auto request = parse<v1::BulkRequest>("kind: GET");
  request.mutable_ticket()->set_session(session.opened.number());
  request.mutable_ticket()->set_proof(kWrongToken);
  CHECK_THAT(bulk_refusal(address_of(worker), fitting, request), Contains("wrong proof"));
  news.await("without a ticket");
  news.await("wrong proof");
  check_keeps_secrets(worker);
}

TEST_CASE("D7: credentials never fall back on a worker that has none", "[D7]") {
  WorkerProcess worker;
  const Scratch files;
  oc::ConnectOptions options = worker.options();
  options.credentials = save(Authority::usual().issue(), files.path());
  check_refused(worker, worker.address(), options, "doesn't speak TLS", "");
  const News news(worker);
  CHECK_THAT(bulk_refusal(address_of(worker), Authority::usual().issue()), !Contains("ticket"));
  news.await("doesn't speak the bulk protocol");
}

TEST_CASE("D7: peers with the wrong credentials neither transfer nor form a group", "[D7]") {
  const Authority &usual = Authority::usual(), other;
  struct Case {
    std::optional<TlsFiles> source, target;
    std::string told;
  };
  const std::vector<Case> cases = {
      {usual.issue(), other.issue(), "from another authority"},
      {usual.issue(), trusting(usual, other.issue()), "doesn't accept this end's certificate"},
      {usual.issue(), std::nullopt, "it speaks TLS"},
      {std::nullopt, usual.issue(), "doesn't speak TLS"},
  };
  const Case& each = cases[GENERATE(range(0, 4))];
  const std::string channel = "--channel=" + GENERATE(as<std::string>(), "tcp", "grpc");
  CAPTURE(each.told, channel);
  WorkerSetup setup{.flags = {channel}, .tls = each.source};
  if (each.source) setup.flags.emplace_back("--mutual-tls=true");
  WorkerProcess source(setup);
  // The client reaches this one whatever its credentials are.
  const WorkerProcess target({.tcp = false, .flags = {channel}, .tls = each.target});
  const oc::Cluster cluster = oc::connect({source.address(), target.address()}, source.options());
  const std::vector<oc::Device> devices = cluster.devices();

  const std::array<std::function<void()>, 2> attempts = {[&] { moves(devices[0], devices[1]); },
                                                         [&] { oc::Group{devices}; }};
  for (const auto& attempt : attempts) {
    const News news(source);
    const oc::Error error = error_of(attempt);
    CHECK(error.code() == ErrorCode::kPermissionDenied);
    CHECK_THAT(error.what(), Contains(each.told) && Contains(source.address()));
    if (each.source) news.await("TLS handshake");
  }
  if (each.source) check_keeps_secrets(source);
}

TEST_CASE("a worker that is silent or gone has refused nothing") {
  WorkerProcess worker(mutual());
  worker.process().signal(SIGSTOP);
  CHECK(wire::find_refusal(address_of(worker), worker.tls(), 50ms).ok());
  worker.kill();
  CHECK(wire::find_refusal(address_of(worker), worker.tls()).ok());
}

TEST_CASE("failed handshakes can't flood the log") {
  WorkerProcess worker(mutual());
  const News news(worker);
  const oc::Address address = address_of(worker);
  const auto time = timed([&] {
    for (int n = 0; n < 400; ++n) {
      const oc::Descriptor socket = connect_to(address.port + (n % 2));
      REQUIRE(::write(socket.get(), "GET / HTTP/1.1\r\n", 16) == 16);
      pollfd cut{socket.get(), POLLRDHUP, 0};
      REQUIRE(::poll(&cut, 1, 60'000) == 1);
    }
  });
  CHECK(std::ranges::count(news.text(), '\n') <= 2 * 21 * std::ceil(time.count() + 0.1));
  news.await("TLS handshake failed");
}
