// The protocol as other clients use it, and misuse it.
#include "core/system/secrets.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "opchain/v1/admin.grpc.pb.h"
#include "tests/cluster/raw_session.h"

namespace {

const std::string kSevens = "name: 'full' attributes { shape: 2 scalars { integer: 7 } } ";
const WorkerSetup kImpatient{.yaml = "limits: {placeholder_timeout: 300ms}"};

}  // namespace

TEST_CASE("an op that breaks the rules for ids is refused, or ends its stream's session",
          "[R12][cpu]") {
  const WorkerProcess worker;
  for (const std::string& op : {
           kSevens + "outputs: 1",
           kSevens + "outputs: 0",
           kSevens + "outputs: 5 out_chain: 5",
           kSevens + "outputs: 5 in_chain: 6 out_chain: 7",
           std::string("name: 'load' outputs: [5, 5]"),
           std::string("name: 'negative' inputs: 5 outputs: 5"),
           std::string("name: 'negative' inputs: 1 outputs: 5 release: 2"),
       }) {
    INFO(op);
    RawSession session(worker);
    REQUIRE(session.open().ok());
    REQUIRE(session.execute(kSevens + "outputs: 1").ok());
    CHECK(code_of(session.execute(op)) == ErrorCode::kInvalidArgument);
    CHECK(session.fetch(1).value_or_throw() == Ints{7, 7});

    RawStream stream(session);
    stream.send("sequence: 1 ops { " + op + " }");
    CHECK(code_of(stream.ending()) == ErrorCode::kInvalidArgument);
    CHECK(code_of(session.fetch(1).status()) == ErrorCode::kSessionClosed);
  }
  CHECK(worker.becomes_empty());
}

TEST_CASE("a malformed op fails its outputs and leaves its chain working", "[R12][cpu]") {
  const WorkerProcess worker;
  RawSession session(worker);
  REQUIRE(session.open().ok());
  REQUIRE(session.execute(kSevens + "outputs: 1 out_chain: 2").ok());
  std::uint64_t chain = 2;
  const auto chained = [&](const std::string& text) {
    auto op = parse<v1::Op>(text);
    op.set_in_chain(chain);
    op.add_outputs(chain + 1);
    op.set_out_chain(chain += 2);
    REQUIRE(session.execute(op).ok());
    return session.fetch(chain - 1);
  };

  for (const auto& [op, cause] : std::vector<std::pair<std::string, std::string>>{
           {"name: 'add' inputs: 1", "2 inputs"},
           {"name: 'add' inputs: [1, 0]", "scalar"},
           {"name: 'fetch' inputs: 1", "outputs"},
           {"name: 'export' inputs: 0", "scalar"},
           {"name: 'frobnicate'", "frobnicate"},
           {"name: 'negative' inputs: 1 device: 9", "device 9"},
           {"name: 'full' attributes { shape: [4294967296, 4294967296] scalars { real: 1 } }",
            "too large"},
           {"name: 'upload' attributes { dtype: INT8 shape: [4294967296, 4294967296] }",
            "too large"},
           {"name: 'broadcast_to' inputs: 1 attributes { shape: [4294967296, 4294967296, 2] }",
            "too large"},
           {"name: 'upload' attributes { dtype: INT8 shape: -1 }", "negative"},
           {"name: 'upload' attributes { dtype: 99 }", "99 is not a dtype"},
           {"name: 'upload' attributes { dtype: INT8 shape: 1 } data: 'ab'", "2 were sent"},
           {"name: 'upload'", "dtype"},
           {"name: 'import'", "peer"},
           {"name: 'import' attributes { peer { address: '[' } }", "["},
           {"name: 'load' attributes { names: ['a', 'b'] }", "2 names"},
       }) {
    INFO(op);
    const oc::Status status = chained(op).status();
    REQUIRE(code_of(status) == ErrorCode::kInvalidArgument);
    CHECK_THAT(status.message(), Contains(cause));
  }
  CHECK(chained("name: 'negative' inputs: 1").value_or_throw() == Ints{-7, -7});
  CHECK(code_of(session.execute("name: 'append' inputs: 1 data: 'x' reply: 1")) ==
        ErrorCode::kInvalidArgument);
  CHECK(code_of(session.execute("name: 'sync' out_chain: 1000 reply: 1")) ==
        ErrorCode::kInvalidArgument);
}

TEST_CASE("ids that are never defined are unknown, and those that were are freed", "[R12][cpu]") {
  const WorkerProcess worker(kImpatient);
  RawSession session(worker);
  REQUIRE(session.open().ok());
  REQUIRE(session.execute(kSevens + "outputs: 1 out_chain: 2").ok());
  REQUIRE(session.execute("name: 'negative' inputs: 1 release: 1 in_chain: 2 outputs: 3").ok());
  REQUIRE(session.execute("name: 'negative' inputs: 10 outputs: 11").ok());
  REQUIRE(session.execute(kSevens + "in_chain: 20 outputs: 21").ok());
  REQUIRE(session.execute(kSevens + "in_chain: 2 outputs: 22").ok());
  REQUIRE(
      session.execute("name: 'upload' outputs: 23 attributes { dtype: INT64 } data: 'half'").ok());
  REQUIRE(session.free(30).ok());

  CHECK(session.fetch(3).value_or_throw() == Ints{-7, -7});
  for (const std::uint64_t id : {1, 22})
    CHECK(code_of(session.fetch(id).status()) == ErrorCode::kFreed);
  for (const std::uint64_t id : {11, 21, 23, 99})
    CHECK(code_of(session.fetch(id).status()) == ErrorCode::kUnknown);
  for (const std::uint64_t id : {3, 11, 21, 22, 23}) REQUIRE(session.free(id).ok());
  CHECK(worker.becomes_empty());
  CHECK(worker.usage().chains == 0);
}

TEST_CASE("a short upload fails in time, also if its own chain waits for it", "[R12][cpu]") {
  const WorkerProcess worker({.yaml = "limits: {placeholder_timeout: 200ms}"});
  RawSession session(worker);
  REQUIRE(session.open().ok());
  REQUIRE(session
              .execute("name: 'upload' attributes { dtype: INT8 shape: 4 } data: 'ab' outputs: 1 "
                       "out_chain: 2")
              .ok());
  CHECK(code_of(session.execute("name: 'negative' inputs: 1 outputs: 3 in_chain: 2 reply: 1")) ==
        ErrorCode::kUnknown);
}

TEST_CASE("an object can be freed while an op waits for its shape", "[cpu]") {
  const WorkerProcess worker;
  RawSession session(worker);
  REQUIRE(session.open().ok());
  REQUIRE(session.execute("name: 'negative' inputs: 1 outputs: 2").ok());
  REQUIRE(session.execute("name: 'describe' inputs: 2").ok());
  REQUIRE(session.free(2).ok());
  REQUIRE(session.execute(kSevens + "outputs: 1").ok());
  CHECK(session.execute("name: 'sync' reply: 1").ok());
}

TEST_CASE("a batch that is sent again runs once, and a gap ends the session", "[cpu]") {
  const WorkerProcess worker;
  RawSession session(worker);
  REQUIRE(session.open().ok());
  const std::string first = "sequence: 1 ops { " + kSevens + "outputs: 1 reply: 5 }";
  RawStream replaced(session);
  replaced.send(first);
  CHECK(replaced.next_result().reply() == 5);

  RawStream stream(session);
  stream.send(first);
  CHECK(stream.next_result().reply() == 5);
  stream.send("sequence: 2 acknowledged: 100 ops { name: 'fetch' inputs: 1 reply: 6 }");
  CHECK(stream.next_result().data().size() == 16);
  CHECK(worker.usage().ended_ops == 2);

  stream.send("sequence: 4 frees: 1");
  CHECK_THAT(stream.ending().message(), Contains("expected batch 3, not 4"));
}

TEST_CASE("a client that ignores its credits or the table limits is refused", "[cpu]") {
  const WorkerProcess worker({.yaml = "limits: {chain_ops: 2, max_objects: 6, max_sessions: 1}"});
  RawSession session(worker);
  REQUIRE(session.open().ok());
  CHECK(code_of(RawSession(worker).open()) == ErrorCode::kLimitExceeded);

  REQUIRE(session.execute("name: 'negative' inputs: 1 outputs: 2 out_chain: 3").ok());
  REQUIRE(session.execute("name: 'negative' inputs: 2 outputs: 4 in_chain: 3 out_chain: 5").ok());
  const std::string third = "name: 'negative' inputs: 4 outputs: 6 in_chain: 5 reply: 1";
  CHECK_THAT(session.execute(third).message(), Contains("at most 2 queued ops"));
  REQUIRE(session.execute(kSevens + "outputs: 1").ok());
  REQUIRE(session.fetch(4).ok());
  CHECK(session.execute(third).ok());
  CHECK_THAT(session.execute("name: 'add' inputs: [7, 8] outputs: 9").message(),
             Contains("at most 6 objects"));
}

TEST_CASE("a client that never acknowledges its reports loses its session", "[cpu]") {
  const WorkerProcess worker;
  RawSession session(worker);
  REQUIRE(session.open().ok());
  auto batch = parse<v1::Batch>(
      "sequence: 1 ops { name: 'full' outputs: 1 attributes { shape: 131072 scalars { real: 1 } } "
      "}");
  for (int n = 0; n < 5000; ++n)
    *batch.add_ops() = parse<v1::Op>("name: 'fetch' inputs: 1 reply: 1");
  RawStream stream(session);
  stream.send(batch);
  CHECK(
      eventually([&] { return worker.usage().ended_ops == 5001 && worker.usage().sessions == 0; }));
}

TEST_CASE("an unsupported protocol version is refused, showing both", "[D8][cpu]") {
  const WorkerProcess worker;
  const oc::Status status = RawSession(worker).open("protocol_version: 7");
  CHECK(code_of(status) == ErrorCode::kVersionMismatch);
  CHECK_THAT(status.message(), Contains("version 1") && Contains("version 7"));
  CHECK(worker.usage().sessions == 0);
}

TEST_CASE("TCP calls without the token are refused and logged, without the secret", "[cpu]") {
  WorkerProcess worker;
  RawSession session(worker);
  REQUIRE(session.open().ok());
  REQUIRE(session.execute(kSevens + "outputs: 1").ok());
  session.token = GENERATE("", "a-wrong-token-for-tests");

  v1::Admin::Stub admin(session.channel);
  const auto refusal = [&](auto call) {
    const auto context = session.context();
    return oc::wire::call_status(call(context.get()), *context, "w");
  };
  v1::WorkerStatus status;
  v1::InspectObjectResponse inspected;
  const auto object = parse<v1::ObjectName>("session: 1 id: 1");
  for (const oc::Status& refused : {
           session.execute(kSevens + "outputs: 2"),
           session.fetch(1).status(),
           session.free(1),
           RawStream(session).ending(),
           session.open(),
           refusal([&](auto* context) { return admin.GetStatus(context, {}, &status); }),
           refusal([&](auto* context) { return admin.InspectObject(context, object, &inspected); }),
           refusal([&](auto* context) { return admin.ReadObject(context, object)->Finish(); }),
       }) {
    CHECK(code_of(refused) == ErrorCode::kPermissionDenied);
  }
  CHECK_THAT(worker.process().err(), Contains("refused a call") && !Contains("for-tests"));
}

TEST_CASE("a ticket fetches one export, once", "[cpu]") {
  const WorkerProcess worker;
  RawSession owner(worker), peer(worker, "");
  REQUIRE(owner.open().ok());
  REQUIRE(owner.execute(kSevens + "outputs: 1").ok());
  REQUIRE(owner.execute("name: 'export' inputs: 1 outputs: 2").ok());
  v1::FetchRequest request;
  request.mutable_ticket()->set_session(owner.opened.number());
  request.mutable_ticket()->set_proof(oc::ticket_proof(owner.opened.session(), 2));

  request.mutable_ticket()->set_id(1);
  CHECK(code_of(peer.fetch(request).status()) == ErrorCode::kPermissionDenied);
  request.mutable_ticket()->set_id(2);
  CHECK(peer.fetch(request).value_or_throw() == Ints{7, 7});
  CHECK(code_of(peer.fetch(request).status()) == ErrorCode::kPermissionDenied);
}

TEST_CASE("sessions don't see each other's objects", "[cpu]") {
  const WorkerProcess worker(kImpatient);
  RawSession first(worker), second(worker);
  REQUIRE(first.open().ok());
  REQUIRE(second.open().ok());
  REQUIRE(first.execute(kSevens + "outputs: 1 reply: 1").ok());
  CHECK(code_of(second.fetch(1).status()) == ErrorCode::kUnknown);
}

TEST_CASE("health is open to all, and turns when the worker shuts down", "[cpu]") {
  namespace health = grpc::health::v1;
  WorkerProcess worker;
  const RawSession anyone(worker, "");
  health::Health::Stub stub(anyone.channel);
  health::HealthCheckResponse response;
  REQUIRE(stub.Check(anyone.context().get(), {}, &response).ok());
  CHECK(response.status() == health::HealthCheckResponse::SERVING);
  CHECK(stub.Check(anyone.context().get(), parse<health::HealthCheckRequest>("service: 'x'"),
                   &response)
            .error_code() == grpc::NOT_FOUND);

  const auto dropped = anyone.context();
  REQUIRE(stub.Watch(dropped.get(), {})->Read(&response));
  dropped->TryCancel();
  const auto context = anyone.context();
  const auto watch = stub.Watch(context.get(), {});
  REQUIRE(watch->Read(&response));
  CHECK(worker.terminate() == 0);
  REQUIRE(watch->Read(&response));
  CHECK(response.status() == health::HealthCheckResponse::NOT_SERVING);
}
