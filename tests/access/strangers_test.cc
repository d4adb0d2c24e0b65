// Connections that show no token are cheap, few and short-lived.
#include <arpa/inet.h>
#include <poll.h>

#include <csignal>

#include "core/system/address.h"
#include "tests/cluster/raw_session.h"

namespace {

using oc::Descriptor;
using oc::Limits;

bool send_all(const Descriptor& socket, std::string_view bytes) {
  return std::cmp_equal(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL),
                        bytes.size());
}

std::string frame(std::uint8_t type, std::uint8_t flags, std::uint32_t stream,
                  std::string_view payload) {
  const std::uint32_t length_and_type =
      htonl(static_cast<std::uint32_t>(payload.size() << 8) | type);
  stream = htonl(stream);
  std::string bytes(reinterpret_cast<const char*>(&length_and_type), 4);
  bytes += static_cast<char>(flags);
  bytes.append(reinterpret_cast<const char*>(&stream), 4);
  return bytes.append(payload);
}

// A connection that has got as far as HTTP/2's settings, which is all that gRPC asks of it.
Descriptor stranger_at(const WorkerProcess& worker) {
  Descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const std::uint16_t port = oc::parse_address(worker.address()).value_or_throw().port;
  const sockaddr_in ip = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
  REQUIRE(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&ip), sizeof ip) == 0);
  REQUIRE(send_all(socket, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, "")));
  return socket;
}

bool is_cut(const Descriptor& socket) {
  pollfd wanted = {socket.get(), POLLRDHUP, 0};
  return ::poll(&wanted, 1, 0) == 1;
}

constexpr char kPatient[] = "limits:\n  stranger_timeout: 1h\n";

TEST_CASE("a connection that shows no token is cut, and a client's is not") {
  const std::string listen = GENERATE("127.0.0.1:0", "[::1]:0");
  const WorkerProcess worker({.yaml = "limits:\n  stranger_timeout: 500ms\n", .listen = listen});
  // Its connection is never made again, so a cut would show.
  RawSession client(worker);
  REQUIRE(client.open().ok());
  RawStream stream(client);

  RawSession stranger(worker, "a-wrong-token-for-tests");
  CHECK(code_of(stranger.open()) == ErrorCode::kPermissionDenied);
  CHECK(stranger.channel->WaitForStateChange(GRPC_CHANNEL_READY,
                                             std::chrono::system_clock::now() + kPatience));

  stream.send(R"(sequence: 1 ops { name: "sync" reply: 7 })");
  CHECK(stream.next_result().reply() == 7);
}

TEST_CASE("too many strangers lose their oldest, and keep no client out") {
  WorkerProcess worker({.yaml = kPatient});
  constexpr std::size_t kExtra = 40;
  std::vector<Descriptor> crowd;
  while (crowd.size() < Limits::kMaxStrangers + kExtra) crowd.push_back(stranger_at(worker));
  REQUIRE(eventually([&] { return is_cut(crowd[kExtra - 1]); }));
  CHECK(std::ranges::count_if(crowd, is_cut) == kExtra);
  worker.connect().sync();
  CHECK_THAT(worker.process().err(), Contains("refused the oldest of too many connections"));
}

TEST_CASE("a burst of more transfers than there may be strangers loses none") {
  const TestCluster test(2);
  const oc::Tensor x = oc::arange(0, 16'384, 1, DType::kInt64, test.devices[0]);
  test.cluster.sync();

  // The source then finds them all at its door, with their requests.
  test.workers[0]->process().signal(SIGSTOP);
  std::vector<oc::Tensor> moved;
  while (moved.size() < 3 * Limits::kMaxStrangers) {
    oc::Scope().run([&] { moved.push_back(x.to_device(test.devices[1])); });
  }
  CHECK(eventually([&] { return test.workers[1]->usage().queued_ops >= moved.size(); }));
  test.workers[0]->process().signal(SIGCONT);
  for (const oc::Tensor& copy : moved) REQUIRE(ints(oc::sum(copy)) == Ints{16'384 * 16'383 / 2});
}

TEST_CASE("strangers can't fill a worker's memory with requests that they never finish") {
  WorkerProcess worker({.yaml = kPatient});
  const std::size_t before = memory_of(worker.process().pid(), "VmHWM");
  const auto header = [](std::string_view name, std::string_view value) {
    return fmt::format("{:c}{:c}{}{:c}{}", 0, name.size(), name, value.size(), value);
  };
  const std::string call = header(":method", "POST") + header(":scheme", "http") +
                           header(":path", "/opchain.v1.Worker/ExecuteOp") +
                           header(":authority", "w") + header("te", "trailers") +
                           header("content-type", "application/grpc");
  // The start of a message of 15 MiB.
  std::string part("\0\0\xf0\0\0", 5);
  part.resize(GENERATE(5, 16'000));

  const Descriptor socket = stranger_at(worker);
  std::uint32_t stream = 1;
  while (stream < 200'000 &&
         send_all(socket, frame(1, 4, stream, call) + frame(0, 0, stream, part))) {
    stream += 2;
  }
  CHECK(eventually([&] { return is_cut(socket); }, 10s));
  if (!kSanitized) CHECK(memory_of(worker.process().pid(), "VmHWM") < before + 256 * kMiB);
  worker.connect().sync();
}

TEST_CASE("refusals can't flood the log") {
  WorkerProcess worker;
  RawSession stranger(worker, "a-wrong-token-for-tests");
  constexpr int kTries = 400;
  v1::SessionRequest garbled;
  garbled.set_session("\xff");
  v1::Empty none;
  const auto seconds = timed([&] {
    for (int n = 0; n < kTries; ++n) {
      REQUIRE_FALSE(stranger.open().ok());
      REQUIRE_FALSE(stranger.call(&v1::Worker::Stub::RenewSession, garbled, none).ok());
    }
  });
  REQUIRE(eventually([&] { return worker.process().err().contains(" more in"); }));
  const std::string log = worker.process().err();
  CHECK(std::ranges::count(log, '\n') < 50 * (seconds.count() + 1));
  CHECK_THAT(log, Contains("refused a call with a wrong token from 127.0.0.1:") &&
                      !Contains("a-wrong-token"));
}

}  // namespace
