// Whom a worker's bulk endpoint serves, through the bare protocol.
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <random>

#include "core/system/secrets.h"
#include "proto/bulk/conversation.h"
#include "tests/cluster/raw_session.h"
#include "tests/collective/collective_test.h"

namespace {

constexpr char kGreeting[] = "opchain1";

class BulkCall {
 public:
  explicit BulkCall(const WorkerProcess& worker, const std::string& first_bytes = kGreeting) {
    const oc::Address address = bulk_address(oc::parse_address(worker.address()).value_or_throw());
    socket_ = oc::Descriptor(::socket(address.is_unix() ? AF_UNIX : AF_INET, SOCK_STREAM, 0));
    const timeval patience{kPatience.count(), 0};
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    const auto connect = [&](const auto& to) {
      return ::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&to), sizeof to);
    };
    sockaddr_un path{AF_UNIX, {}};
    address.path.copy(path.sun_path, sizeof path.sun_path - 1);
    const sockaddr_in port{AF_INET, htons(address.port), {htonl(INADDR_LOOPBACK)}, {}};
    REQUIRE((address.is_unix() ? connect(path) : connect(port)) == 0);
    send(first_bytes);
  }

  // The error in the reply, or else the int64s that follow it.
  oc::Result<Ints> ask(const v1::BulkRequest& request) {
    send(oc::wire::framed(request));
    std::uint32_t length = 0;
    receive(&length, sizeof length);
    std::string bytes(length, '\0');
    receive(bytes.data(), length);
    v1::BulkReply reply;
    REQUIRE(reply.ParseFromString(bytes));
    if (reply.has_error()) return oc::wire::decode(reply.error());
    Ints values(oc::wire::decode(reply.spec()).value_or_throw().bytes() / sizeof(std::int64_t));
    receive(values.data(), values.size() * sizeof(std::int64_t));
    return values;
  }

  // Whether the worker hangs up without another byte.
  bool is_dropped() {
    char byte = 0;
    const ssize_t count = ::recv(socket_.get(), &byte, 1, 0);
    return count == 0 || (count < 0 && errno == ECONNRESET);
  }

 private:
  void send(const std::string& bytes) {
    REQUIRE(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes));
  }
  void receive(void* out, std::size_t bytes) {
    REQUIRE(std::cmp_equal(::recv(socket_.get(), out, bytes, MSG_WAITALL), bytes));
  }

  oc::Descriptor socket_;
};

// A session whose object 1 is {0, 1, 2} and whose objects 2 and 3 are exports of it.
class Owner : public RawSession {
 public:
  explicit Owner(const WorkerProcess& worker) : RawSession(worker) {
    REQUIRE(open().ok());
    upload(1, iota(3));
    REQUIRE(execute("name: 'export' inputs: 1 outputs: 2 reply: 1").ok());
    REQUIRE(execute("name: 'export' inputs: 1 outputs: 3 reply: 1").ok());
  }

  void upload(std::uint64_t id, const Ints& values) {
    auto op = parse<v1::Op>("name: 'upload' attributes { dtype: INT64 } reply: 1");
    op.add_outputs(id);
    op.mutable_attributes()->add_shape(std::ssize(values));
    op.set_data(values.data(), values.size() * sizeof(std::int64_t));
    REQUIRE(execute(op).ok());
  }

  // A peer's request, and a client's.
  v1::BulkRequest by_ticket(std::uint64_t id) const {
    auto request = parse<v1::BulkRequest>("kind: GET");
    *request.mutable_ticket() = ticket(id, "");
    return request;
  }
  v1::BulkRequest by_admission(std::uint64_t number, std::uint64_t id) const {
    auto request = parse<v1::BulkRequest>("kind: GET");
    request.set_id(id);
    *request.mutable_admission() = ticket(number, oc::kAdmissionKeySuffix);
    return request;
  }

 private:
  v1::Ticket ticket(std::uint64_t id, const std::string& key_suffix) const {
    v1::Ticket ticket;
    ticket.set_session(opened.number());
    ticket.set_id(id);
    ticket.set_proof(oc::ticket_proof(opened.session() + key_suffix, id));
    ticket.set_incarnation(opened.incarnation());
    return ticket;
  }
};

std::size_t refusals_in_log(WorkerProcess& worker) {
  const std::string log = worker.process().err();
  std::size_t count = 0;
  for (auto at = log.find("refused"); at != std::string::npos; at = log.find("refused", at + 1)) {
    ++count;
  }
  return count;
}

void check_refused(WorkerProcess& worker, const v1::BulkRequest& request, const std::string& why) {
  const std::size_t logged = refusals_in_log(worker);
  BulkCall call(worker);
  const oc::Status status = call.ask(request).status();
  REQUIRE(code_of(status) == ErrorCode::kPermissionDenied);
  CHECK_THAT(status.message(), Contains(why));
  CHECK(call.is_dropped());
  CHECK(eventually([&] { return refusals_in_log(worker) > logged; }));
  for (const std::string& proof : {request.ticket().proof(), request.admission().proof()}) {
    if (!proof.empty()) CHECK_THAT(worker.process().err() + status.message(), !Contains(proof));
  }
}

void check_serves(WorkerProcess& worker, const Owner& owner) {
  CHECK(BulkCall(worker).ask(owner.by_ticket(3)).value_or_throw() == iota(3));
  CHECK_THAT(worker.process().err(), !Contains(kToken) && !Contains(owner.opened.session()));
}

}  // namespace

TEST_CASE("D7: a bulk request without a good ticket is refused and logged, without secrets",
          "[D7][cpu]") {
  WorkerProcess worker({.tcp = GENERATE(true, false)});
  const Owner owner(worker);
  check_refused(worker, parse<v1::BulkRequest>("kind: GET id: 2"), "without a ticket");
  check_refused(worker, parse<v1::BulkRequest>("kind: PUT id: 9"), "without a ticket");
  check_refused(worker, parse<v1::BulkRequest>("kind: JOIN"), "a group that it isn't in");

  v1::BulkRequest request = owner.by_ticket(2);
  request.mutable_ticket()->set_id(3);
  check_refused(worker, request, "wrong proof");
  request.mutable_ticket()->clear_proof();
  check_refused(worker, request, "wrong proof");

  // A peer's ticket is for reading one export, and no more.
  request = owner.by_admission(2, 1);
  *request.mutable_admission() = owner.by_ticket(2).ticket();
  check_refused(worker, request, "wrong proof");
  request = owner.by_ticket(2);
  request.set_kind(v1::BulkRequest::PUT);
  check_refused(worker, request, "doesn't know");
  check_serves(worker, owner);
}

TEST_CASE("D7: a ticket and an admission each work once", "[D7][cpu]") {
  WorkerProcess worker;
  const Owner owner(worker);
  for (const v1::BulkRequest& request : {owner.by_ticket(2), owner.by_admission(1, 1)}) {
    BulkCall call(worker);
    CHECK(call.ask(request).value_or_throw() == iota(3));
    check_refused(worker, request, "has been used");
    // Only an admission lasts for its connection.
    CHECK(call.ask(parse<v1::BulkRequest>("kind: GET id: 1")).ok() == request.has_admission());
  }
  check_serves(worker, owner);
}

TEST_CASE("D7: garbage at the bulk endpoint is dropped and logged, and the worker serves on",
          "[D7][cpu]") {
  WorkerProcess worker({.tcp = GENERATE(true, false)});
  const Owner owner(worker);
  std::string noise(4096, '\0');
  std::ranges::generate(noise, std::mt19937(1));
  const std::string greeting = kGreeting;
  const std::vector<std::string> garbage = {
      noise, "GET / HTTP/1.1\r\nAuthorization: Bearer " + std::string(kToken) + "\r\n\r\n",
      greeting + "\xff\xff\xff\xff", greeting + std::string("\4\0\0\0\xff\xff\xff\xff", 8)};
  for (const std::string& bytes : garbage) CHECK(BulkCall(worker, bytes).is_dropped());
  check_serves(worker, owner);
  CHECK(eventually([&] { return refusals_in_log(worker) == garbage.size(); }, 5s));
}

TEST_CASE("a caller that stays silent at the bulk endpoint is dropped, and holds up nobody",
          "[cpu]") {
  WorkerProcess worker({.yaml = "limits: {stranger_timeout: 1s}"});
  const Owner owner(worker);
  std::array calls = {BulkCall(worker, ""), BulkCall(worker), BulkCall(worker, "opchain1\4")};
  check_serves(worker, owner);
  for (BulkCall& call : calls) CHECK(call.is_dropped());
}

TEST_CASE("a client's bulk connection reaches its own session's objects, and no others", "[cpu]") {
  WorkerProcess worker({.yaml = "limits: {placeholder_timeout: 200ms}"});
  Owner first(worker), second(worker);
  first.upload(4, {1, 1});
  first.upload(5, {1, 1});
  second.upload(4, {2, 2});
  CHECK(BulkCall(worker).ask(first.by_admission(1, 4)).value_or_throw() == Ints{1, 1});
  CHECK(BulkCall(worker).ask(second.by_admission(1, 4)).value_or_throw() == Ints{2, 2});
  CHECK(code_of(BulkCall(worker).ask(second.by_admission(2, 5)).status()) == ErrorCode::kUnknown);

  v1::BulkRequest request = second.by_admission(3, 5);
  request.mutable_admission()->set_session(first.opened.number());
  check_refused(worker, request, "wrong proof");
  request = second.by_ticket(3);
  request.mutable_ticket()->set_session(first.opened.number());
  check_refused(worker, request, "wrong proof");
  check_serves(worker, first);
}
