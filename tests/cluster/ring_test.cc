// A session's stream within a host, which goes through shared memory.
#include <random>
#include <thread>

#include "core/system/secrets.h"
#include "opchain/v1/admin.grpc.pb.h"
#include "proto/blocking.h"
#include "proto/bulk/dialer.h"
#include "proto/message_ring.h"
#include "tests/cluster/raw_session.h"

namespace {

namespace wire = oc::wire;

bool shares_memory(const WorkerProcess& worker) {
  const RawSession raw(worker);
  v1::ListSessionsResponse listed;
  REQUIRE(v1::Admin::Stub(raw.channel).ListSessions(raw.context().get(), {}, &listed).ok());
  REQUIRE(listed.sessions_size() == 1);
  return listed.sessions(0).shared_memory();
}

// Rings that the worker has taken under the name 1.
wire::Rings offer_rings(const RawSession& session) {
  const v1::OpenSessionResponse& opened = session.opened;
  const auto offer = [&](wire::Reactor& reactor) -> wire::Async<std::optional<wire::Rings>> {
    co_await wire::GoTo(reactor);
    wire::PipePool pool(reactor, oc::Channel::kShm, nullptr);
    const auto call = co_await pool.open_shared({opened.bulk().local(), "127.0.0.1:1"},
                                                wire::MessageRing::kBytes);
    if (call == nullptr) co_return std::nullopt;
    v1::BulkRequest request;
    request.set_kind(v1::BulkRequest::OFFER);
    const std::string proof = oc::ticket_proof(opened.session() + oc::kAdmissionKeySuffix, 1);
    wire::encode(oc::Ticket{opened.number(), 1, proof, opened.incarnation()},
                 *request.mutable_admission());
    v1::BulkReply reply;
    const oc::Status status = co_await call->ask(request, reply);
    co_return status.ok() && !reply.has_error() ? call->pipe().rings() : std::nullopt;
  };
  const std::unique_ptr<wire::Reactor> reactor = wire::Reactor::make();
  return wire::block_on(offer(*reactor)).value();
}

}  // namespace

TEST_CASE("messages of any size cross a ring whole, and bells alone keep them moving", "[cpu]") {
  const oc::Descriptor file = oc::make_shared_file(wire::Rings::file_bytes(64 * oc::kKiB));
  wire::MessageRing sender(wire::Rings::map(file, true).value_or_throw());
  wire::MessageRing receiver(wire::Rings::map(file, false).value_or_throw());
  std::mt19937 random(1);
  std::vector<std::string> messages(400), received;
  for (std::string& message : messages) {
    message.resize(random() % (std::size_t{1} << (random() % 20)));
    for (char& each : message) each = static_cast<char>(random());
  }

  REQUIRE(receiver.stop_polling());
  std::size_t sent = 0;
  do {
    while (sender.flush() && sent < messages.size()) sender.send(messages[sent++]);
    REQUIRE(sender.take_bell());
    do {
      while (const auto message = receiver.receive().value_or_throw())
        received.emplace_back(*message);
    } while (!receiver.stop_polling());
  } while (receiver.take_bell());
  CHECK((received == messages));
}

TEST_CASE("a stream shares memory unless the worker's channel forbids it", "[cpu]") {
  const std::string channel = GENERATE("shm", "tcp", "grpc");
  const WorkerProcess worker({.tcp = GENERATE(true, false), .flags = {"--channel=" + channel}});
  const oc::Cluster cluster = worker.connect();
  CHECK(ints(oc::arange(3, cluster.devices()[0])) == iota(3));
  CHECK(shares_memory(worker) == (channel == "shm"));
}

TEST_CASE("threads get their own results through one ring, whether they wait or not", "[cpu]") {
  const WorkerProcess worker;
  const oc::Cluster cluster = worker.connect();
  std::atomic<int> wrong = 0;
  const auto ask = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int round = 0; round < 300; ++round) {
      // Up to twice what a ring holds, and with pauses on either side of the time that ends poll.
      const Ints values = iota(1 + (random() % (std::size_t{1} << (random() % 17))));
      auto fetched = oc::asarray(values, cluster.devices()[0]).fetch<std::int64_t>();
      if (round % 3 == 0 && !eventually([&] { return fetched.ready(); })) ++wrong;
      if (std::move(fetched).get() != values) ++wrong;
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 200));
    }
  };
  {
    const std::jthread threads[] = {std::jthread(ask, 1), std::jthread(ask, 2),
                                    std::jthread(ask, 3)};
  }
  CHECK(wrong == 0);
  CHECK(shares_memory(worker));
}

TEST_CASE("both ends of a ring sleep when it is idle", "[cpu]") {
  WorkerProcess worker;
  const oc::Cluster cluster = worker.connect();
  CHECK(ints(oc::arange(3, cluster.devices()[0])) == iota(3));
  const auto spent = [&] {
    return processor_time(worker.process().pid()) + processor_time(::getpid());
  };
  CHECK(eventually([&] {
    const auto before = spent();
    std::this_thread::sleep_for(200ms);
    return spent() - before < 5ms;
  }));
}

TEST_CASE("nonsense in a ring ends its session with the cause, and no other", "[cpu]") {
  const auto [bytes, cause] =
      GENERATE(table<std::string, std::string>({{"\xff\xff\xff\x7f", "a message of over 16"},
                                                {std::string("\1\0\0\0\xff", 5), "malformed"}}));
  const WorkerProcess worker;
  const oc::Cluster bystander = worker.connect();
  RawSession session(worker);
  REQUIRE(session.open().ok());
  wire::Rings rings = offer_rings(session);
  CHECK_THAT(RawStream(session, 2).ending().message(), Contains("not on offer"));

  REQUIRE(rings.write({{std::as_bytes(std::span(bytes))}}));
  CHECK_THAT(RawStream(session, 1).ending().message(), Contains(cause));
  CHECK(ints(oc::arange(3, bystander.devices()[0])) == iota(3));
}
