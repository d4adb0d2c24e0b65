// Input at and past each limit of docs/limits.md, sent to a real worker.
#include <ctime>

#include "core/files/npy.h"
#include "core/files/safetensors.h"
#include "tests/cluster/raw_session.h"

namespace {

using oc::Limits;
using oc::Status;

// For all that a row makes the worker do, within the limit and past it.
constexpr std::size_t kMemoryCap = 256 * kMiB;
constexpr auto kProcessorTimeCap = 3s;

const Limits kDefaults;

// A new session, and ways to send it ops with fresh ids.
struct Trial {
  explicit Trial(const WorkerProcess& worker) : worker(worker), session(worker) {
    REQUIRE(session.open().ok());
  }
  ~Trial() {
    v1::SessionRequest request;
    request.set_session(session.opened.session());
    v1::Empty none;
    static_cast<void>(session.call(&v1::Worker::Stub::CloseSession, request, none));
  }

  // Waits for the op. Its output, if it has one, is `last_id`.
  Status run(v1::Op op, bool has_output = true) {
    if (has_output) op.add_outputs(++last_id);
    op.set_reply(1);
    return session.execute(op);
  }
  Status run(const std::string& op, bool has_output = true) {
    return run(parse<v1::Op>(op), has_output);
  }
  Status make_bytes(std::size_t count) {
    return run(fmt::format(
        "name: 'full' attributes {{ dtype: UINT8 shape: {} scalars {{ integer: 1 }} }}", count));
  }
  Status define(const v1::Graph& graph) {
    v1::Op op = parse<v1::Op>("name: 'define'");
    *op.mutable_graph() = graph;
    return run(op);
  }
  Status read_header(std::string_view file) {
    worker.data().write("file", file);
    return run("name: 'header' attributes { path: 'file' }", false);
  }

  // Streams ops that all wait for an id which never comes.
  Status queue(std::size_t count, std::size_t per_chain, std::size_t bytes_each = 0) {
    RawStream stream(session);
    v1::Batch batch;
    for (std::size_t n = 0; n < count; ++n) {
      v1::Op& op = *batch.add_ops();
      op.set_name("fetch");
      op.add_inputs(1);
      op.set_in_chain(n % per_chain == 0 ? 0 : n + 1);
      op.set_out_chain(n + 2);
      op.set_data(std::string(bytes_each, '\0'));
      if (bytes_each == 0 && batch.ops_size() < 1024 && n + 1 < count) continue;
      batch.set_sequence(batch.sequence() + 1);
      stream.send(batch);
      batch.clear_ops();
    }
    // A gap ends the session too, and shows that all before it was taken.
    batch.set_sequence(batch.sequence() + 2);
    stream.send(batch);
    const Status ending = stream.ending();
    return ending.message().contains("expected batch") ? Status() : ending;
  }

  const WorkerProcess& worker;
  RawSession session;
  std::uint64_t last_id = 0;
};

Status repeat(std::size_t times, const std::function<Status(std::size_t)>& action) {
  for (std::size_t n = 0; n < times; ++n) OPCHAIN_RETURN_IF_FAILED(action(n));
  return {};
}

// With one parameter, one result, and nodes that take it.
v1::Graph graph_of_size(std::size_t size) {
  auto graph = parse<v1::Graph>("parameters { dtype: INT8 shape: 1 } results: 1");
  for (std::size_t left = size - 2; left > 0;) {
    v1::Node& node = *graph.add_nodes();
    node = parse<v1::Node>("name: 'concat' attributes { axes { values: 0 } }");
    const std::size_t inputs = std::min(left - 1, Limits::kMaxOperands);
    node.mutable_inputs()->Resize(static_cast<int>(inputs), 1);
    left -= 1 + inputs;
  }
  return graph;
}

v1::Graph graph_of_depth(std::size_t depth) {
  const auto plain = parse<v1::Graph>("parameters { dtype: BOOL } results: 1");
  v1::Graph graph = plain;
  if (depth == 0) return graph;
  v1::Node& node = *graph.add_nodes() = parse<v1::Node>("name: 'cond' inputs: [1, 1]");
  *node.add_bodies() = graph_of_depth(depth - 1);
  *node.add_bodies() = plain;
  return graph;
}

v1::Op group_of(std::size_t ranks, std::uint64_t id = 1) {
  auto op = parse<v1::Op>("name: 'group.create' attributes { plan { secret: 's' } }");
  op.mutable_attributes()->mutable_plan()->set_id(id);
  while (ranks-- > 0) op.mutable_attributes()->mutable_plan()->add_members();
  return op;
}

std::string length_of(std::uint64_t bytes, std::size_t width) {
  return {reinterpret_cast<const char*>(&bytes), width};
}

// A field of a message, as it is on the wire.
void add_encoded(google::protobuf::Message& message, int field, std::string_view piece,
                 std::size_t bytes) {
  std::string& encoded =
      *message.GetReflection()->MutableUnknownFields(&message)->AddLengthDelimited(field);
  while (encoded.size() + piece.size() <= bytes) encoded += piece;
}

struct Row {
  std::string what;
  std::size_t allowed;
  std::function<Status(Trial&, std::size_t)> attempt;
  ErrorCode code;
  std::string words;
  std::string yaml = {};
  std::size_t refused = allowed + 1;
  std::size_t memory_cap = kMemoryCap;
};

void check_rows(const std::vector<Row>& rows) {
  for (const Row& row : rows) {
    INFO(row.what);
    WorkerProcess worker({.yaml = row.yaml});
    {
      Trial within(worker);
      const Status status = row.attempt(within, row.allowed);
      if (!status.ok()) FAIL_CHECK(status.message());
    }
    {
      Trial past(worker);
      const Status status = row.attempt(past, row.refused);
      CHECK(code_of(status) == row.code);
      CHECK_THAT(status.ok() ? "" : status.message(), Contains(row.words));
    }
    CHECK(Trial(worker).make_bytes(1).ok());
    if (kSanitized) continue;
    CHECK(memory_of(worker.process().pid(), "VmHWM") < row.memory_cap);
    CHECK(processor_time(worker.process().pid()) < kProcessorTimeCap);
  }
}

}  // namespace

TEST_CASE("memory and credits past their limits are refused at little cost") {
  check_rows({
      {"memory_limit", 64 * kMiB, &Trial::make_bytes, ErrorCode::kOutOfMemory, "64",
       "memory_limit: 64MiB"},
      {"session_quota", 8 * kMiB, &Trial::make_bytes, ErrorCode::kOutOfMemory, "quota",
       "session_quota: 8MiB"},
      {"chain_ops", kDefaults.chain_ops, [](Trial& t, std::size_t n) { return t.queue(n, n); },
       ErrorCode::kLimitExceeded, "chain has at most 8192 queued ops"},
      {"session_ops", kDefaults.session_ops,
       [](Trial& t, std::size_t n) { return t.queue(n, kDefaults.chain_ops); },
       ErrorCode::kLimitExceeded, "session has at most 131072 queued ops"},
      {"chain_bytes", kDefaults.chain_bytes / kMiB,
       [](Trial& t, std::size_t n) { return t.queue(n, n, kMiB); }, ErrorCode::kLimitExceeded,
       "chain has at most 8388608 queued bytes"},
      {"session_bytes", kDefaults.session_bytes / kMiB,
       [](Trial& t, std::size_t n) { return t.queue(n, 1, kMiB); }, ErrorCode::kLimitExceeded,
       "session has at most 33554432 queued bytes"},
  });
}

TEST_CASE("an entry past a table's limit is refused at little cost") {
  const auto open_sessions = [](Trial& t, std::size_t count) {
    std::vector<v1::SessionRequest> opened;
    RawSession other(t.worker);
    const Status status = repeat(count - 1, [&](std::size_t) {
      opened.emplace_back();
      OPCHAIN_RETURN_IF_FAILED(other.open());
      opened.back().set_session(other.opened.session());
      return Status();
    });
    for (v1::Empty none; const v1::SessionRequest& request : opened) {
      static_cast<void>(other.call(&v1::Worker::Stub::CloseSession, request, none));
    }
    return status;
  };
  const auto make_objects = [](Trial& t, std::size_t count) {
    return repeat(count, [&](std::size_t) { return t.make_bytes(1); });
  };
  const auto publish = [](Trial& t, std::size_t count) {
    OPCHAIN_RETURN_IF_FAILED(t.make_bytes(1));
    return repeat(count, [&](std::size_t n) {
      return t.run(fmt::format("name: 'publish' inputs: 1 attributes {{ name: '{}' }}", n), false);
    });
  };
  const auto leave_unacknowledged = [](Trial& t, std::size_t mebibytes) {
    OPCHAIN_RETURN_IF_FAILED(t.make_bytes(kMiB));
    RawStream stream(t.session);
    for (std::size_t n = 1; n <= mebibytes; ++n) {
      stream.send(fmt::format("sequence: {} ops {{ name: 'fetch' inputs: 1 reply: 1 }}", n));
      if (n * kMiB > Limits::kMaxUnacknowledgedBytes) return stream.ending();
      if (n * kMiB < Limits::kMaxUnacknowledgedBytes) stream.next_result();
    }
    return Status();
  };
  // Each counts for one more than its size.
  constexpr std::size_t kShare = 65'536;
  const auto define_graphs = [](Trial& t, std::size_t count) {
    return repeat(count, [&](std::size_t) { return t.define(graph_of_size(kShare - 1)); });
  };
  const auto make_groups = [](Trial& t, std::size_t count) {
    return repeat(count, [&](std::size_t n) { return t.run(group_of(1, n)); });
  };

  // The defaults for objects and names are gigabytes of records.
  constexpr auto kExceeded = ErrorCode::kLimitExceeded;
  check_rows({
      {"max_sessions", kDefaults.max_sessions, open_sessions, kExceeded, "1024 sessions"},
      {"max_objects", 100, make_objects, kExceeded, "100 objects", "limits: {max_objects: 100}"},
      {"max_chains", kDefaults.max_chains, [](Trial& t, std::size_t n) { return t.queue(n, 1); },
       kExceeded, "65536 chains"},
      {"max_published", 100, publish, kExceeded, "100 published", "limits: {max_published: 100}"},
      {"unacknowledged reports", 127, leave_unacknowledged, kExceeded, "unacknowledged", "", 129},
      {"a session's graphs", Limits::kMaxSessionGraphSize / kShare, define_graphs, kExceeded,
       "1048576 nodes and operands"},
      {"groups", Limits::kMaxGroups, make_groups, kExceeded, "1024 groups"},
  });
}

TEST_CASE("a group fails when one rank is too far ahead of another") {
  constexpr std::size_t kCallBytes = 32 * oc::kKiB;
  const auto run_ahead = [](Trial& t, std::size_t bytes) {
    // Rank 0 is object 1, and rank 1 is object 2.
    v1::Op group = group_of(2, bytes);
    v1::GroupPlan& plan = *group.mutable_attributes()->mutable_plan();
    plan.set_engine("builtin");
    plan.mutable_members(0)->set_local(t.session.opened.bulk().local());
    plan.mutable_members(0)->set_bulk("127.0.0.1:1");
    OPCHAIN_RETURN_IF_FAILED(t.run(group));
    plan.set_rank(1);
    OPCHAIN_RETURN_IF_FAILED(t.run(group));
    OPCHAIN_RETURN_IF_FAILED(t.session.execute("name: 'group.join' inputs: 1"));
    OPCHAIN_RETURN_IF_FAILED(t.run("name: 'group.join' inputs: 2", false));
    OPCHAIN_RETURN_IF_FAILED(t.run("name: 'group.join' inputs: 1", false));
    OPCHAIN_RETURN_IF_FAILED(t.make_bytes(kCallBytes));

    auto call = parse<v1::Op>(
        "name: 'group.reduce' inputs: 3 attributes { part { group: 2 rank: 1 ranks: 2 } } "
        "turns { group: 2 }");
    auto batch = parse<v1::Batch>("sequence: 1");
    for (std::size_t turn = 1; turn <= bytes / kCallBytes; ++turn) {
      call.mutable_turns(0)->set_sequence(turn);
      *batch.add_ops() = call;
    }
    // A message behind them shows whether they were all taken.
    call.set_name("group.send");
    call.mutable_turns(0)->set_sequence(0);
    *batch.add_ops() = call;
    RawStream stream(t.session);
    stream.send(batch);
    return t.run(
        "name: 'group.recv' attributes { part { group: 1 ranks: 2 root: 1 } } turns { group: 1 }");
  };
  // The sender is on the same worker, and may hold as much again.
  check_rows({{"calls that a rank isn't ready for", Limits::kMaxEarlyBytes - (8 * kMiB), run_ahead,
               ErrorCode::kLimitExceeded, "behind the others", "", Limits::kMaxEarlyBytes,
               4 * Limits::kMaxEarlyBytes}});
}

TEST_CASE("a launch of too many workers starts none") {
  CHECK_THROWS_WITH(oc::launch(1025), Contains("1 to 1024 workers"));
}

TEST_CASE("an op past a limit on inputs is refused at little cost") {
  const auto dimensions = [](Trial& t, std::size_t count) {
    auto op = parse<v1::Op>("name: 'full' attributes { scalars { real: 1 } }");
    op.mutable_attributes()->mutable_shape()->Resize(static_cast<int>(count), 1);
    return t.run(op);
  };
  const auto broadcast = [](Trial& t, std::size_t bytes) {
    OPCHAIN_RETURN_IF_FAILED(t.make_bytes(1));
    return t.run(fmt::format("name: 'broadcast_to' inputs: 1 attributes {{ shape: {} }}", bytes));
  };
  const auto inputs = [](Trial& t, std::size_t count) {
    OPCHAIN_RETURN_IF_FAILED(t.make_bytes(1));
    auto op = parse<v1::Op>("name: 'concat' attributes { axes { values: 0 } }");
    op.mutable_inputs()->Resize(static_cast<int>(count), 1);
    return t.run(op);
  };
  const auto outputs = [](Trial& t, std::size_t count) {
    t.worker.data().write(
        "file", length_of(56, 8) + R"({"":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}    x)");
    auto op = parse<v1::Op>("name: 'load' attributes { path: 'file' }");
    while (count-- > 0) {
      op.add_outputs(++t.last_id);
      op.mutable_attributes()->add_names();
    }
    return t.run(op, false);
  };
  const auto graph_bytes = [](Trial& t, std::size_t bytes) {
    v1::Graph graph;
    // Its tag and its length take the rest.
    graph.set_name(std::string(bytes - 5, 'g'));
    return t.define(graph);
  };
  const auto publish = [](Trial& t, std::size_t bytes) {
    OPCHAIN_RETURN_IF_FAILED(t.make_bytes(1));
    return t.run("name: 'publish' inputs: 1 attributes { name: '" + std::string(bytes, 'n') + "' }",
                 false);
  };
  const auto save = [](Trial& t, const std::string& path, const std::string& name) {
    OPCHAIN_RETURN_IF_FAILED(t.make_bytes(1));
    return t.run(
        fmt::format("name: 'save' inputs: 1 attributes {{ path: '{}' names: '{}' }}", path, name),
        false);
  };
  const auto path = [&](Trial& t, std::size_t bytes) {
    return save(t, fmt::format("{:/<{}}a.safetensors", '.', bytes - 13), "x");
  };
  const auto tensor_name = [&](Trial& t, std::size_t bytes) {
    return save(t, "a.safetensors", std::string(bytes, 'n'));
  };
  const auto message = [](Trial& t, std::size_t bytes) {
    auto op =
        parse<v1::Op>(fmt::format("name: 'upload' attributes {{ dtype: INT8 shape: {} }}", bytes));
    op.set_data(std::string(bytes, '\0'));
    return t.run(op);
  };
  const auto fetch = [](Trial& t, std::size_t bytes) {
    OPCHAIN_RETURN_IF_FAILED(t.make_bytes(bytes));
    return t.run("name: 'fetch' inputs: 1", false);
  };

  constexpr auto kExceeded = ErrorCode::kLimitExceeded;
  constexpr auto kInvalid = ErrorCode::kInvalidArgument;
  check_rows({
      {"dimensions", Limits::kMaxRank, dimensions, kInvalid, "at most 32 dimensions"},
      {"a tensor's bytes", Limits::kMaxTensorBytes, broadcast, kInvalid, "too large"},
      {"inputs", Limits::kMaxOperands, inputs, kExceeded, "65536 inputs"},
      {"outputs", Limits::kMaxOperands, outputs, kExceeded, "65536 inputs, and as many outputs"},
      {"a graph's size", Limits::kMaxGraphSize - 8,
       [](Trial& t, std::size_t n) { return t.define(graph_of_size(n)); }, kExceeded,
       "262144 nodes and operands", "", Limits::kMaxGraphSize + 1},
      {"a graph's bytes", Limits::kMaxGraphBytes, graph_bytes, kExceeded, "on the wire"},
      {"a graph's depth", Limits::kMaxGraphDepth,
       [](Trial& t, std::size_t n) { return t.define(graph_of_depth(n)); }, kExceeded, "16 levels"},
      {"a published name", Limits::kMaxNameBytes, publish, kInvalid, "1024 bytes"},
      // The system's own limit counts the terminator.
      {"a path", Limits::kMaxPathBytes - 1, path, kInvalid, "4096 bytes", "",
       Limits::kMaxPathBytes + 1},
      {"a tensor's name", Limits::kMaxPathBytes, tensor_name, kInvalid, "4096 bytes"},
      {"a gRPC message", Limits::kMaxMessageBytes - 128, message, kExceeded, "16777216", "",
       Limits::kMaxMessageBytes},
      {"the fetch op", Limits::kMaxInlineFetchBytes, fetch, kExceeded, "needs the Fetch call"},
      {"ranks", Limits::kMaxRanks, [](Trial& t, std::size_t n) { return t.run(group_of(n)); },
       kExceeded, "256 ranks"},
  });
}

TEST_CASE("a session's terms and a file's header past their limits are refused at little cost") {
  const auto open = [](Trial& t, const std::string& terms) {
    return RawSession(t.worker).open("protocol_version: 1 " + terms);
  };
  const auto lease = [&](Trial& t, std::size_t ms) {
    return open(t, fmt::format("lease_ms: {}", ms));
  };
  const auto job_name = [&](Trial& t, std::size_t bytes) {
    return open(t, "client { job_name: '" + std::string(bytes, 'j') + "' }");
  };
  const auto npy = [](Trial& t, std::size_t bytes) {
    return t.read_header(
        fmt::format("{}\2{}{}{:<{}}", oc::files::npy::kMagic, '\0', length_of(bytes, 4),
                    "{'descr': 'u1', 'fortran_order': False, 'shape': (0,)}", bytes));
  };
  const auto safetensors = [](Trial& t, std::size_t bytes) {
    return t.read_header(length_of(bytes, 8) + "{}" + std::string(std::min(bytes, kMiB) - 2, ' '));
  };
  const auto nesting = [](Trial& t, std::size_t depth) {
    const std::string json = R"({"x":{"dtype":"U8","shape":[0],"data_offsets":[0,0],"more":)" +
                             std::string(depth - 2, '[') + std::string(depth - 2, ']') + "}}";
    return t.read_header(length_of(json.size(), 8) + json);
  };

  constexpr auto kInvalid = ErrorCode::kInvalidArgument;
  constexpr auto kBadFile = ErrorCode::kBadFile;
  check_rows({
      {"the shortest lease", 100, lease, kInvalid, "100 to 86400000 ms", "", 99},
      {"the longest lease", 86'400'000, lease, kInvalid, "100 to 86400000 ms"},
      {"a job's name", Limits::kMaxNameBytes, job_name, kInvalid, "1024 bytes"},
      {"an .npy header", oc::files::npy::kMaxHeaderBytes, npy, kBadFile, "limit is 1048576"},
      {"a safetensors header", kMiB, safetensors, kBadFile, "limit is 100000000", "",
       oc::files::safetensors::kMaxHeaderBytes + 1},
      {"its nesting", oc::files::safetensors::kMaxNesting, nesting, kBadFile, "16 levels"},
  });
}

TEST_CASE("a compressed message, which could inflate to any size, is refused") {
  const WorkerProcess worker;
  RawSession session(worker);
  const auto call = session.context();
  call->set_compression_algorithm(GENERATE(GRPC_COMPRESS_GZIP, GRPC_COMPRESS_DEFLATE));
  v1::SessionRequest request;
  request.set_session(std::string(kMiB, 's'));
  v1::Empty none;
  CHECK(session.stub.RenewSession(call.get(), request, &none).error_code() == grpc::UNIMPLEMENTED);
}

// Two bytes on the wire can be two hundred in memory.
TEST_CASE("a message of millions of empty parts is refused before it is parsed") {
  const auto in_op = [](int field, std::string_view piece) {
    return [=](Trial& t, std::size_t bytes) {
      auto op = parse<v1::Op>("name: 'sync'");
      add_encoded(op, field, piece, bytes);
      return t.run(op, false);
    };
  };
  const auto in_stream = [](Trial& t, std::size_t bytes) {
    auto batch = parse<v1::Batch>("sequence: 1");
    add_encoded(*batch.add_ops(), v1::Op::kGraphFieldNumber, {"\x1a\x02\x1a\x00", 4}, bytes);
    RawStream stream(t.session);
    stream.send(batch);
    stream.send("sequence: 3");
    const Status ending = stream.ending();
    return ending.message().contains("expected batch") ? Status() : ending;
  };
  const auto nodes = in_op(v1::Op::kGraphFieldNumber, {"\x1a\x02\x1a\x00", 4});
  const auto as_stranger = [&](Trial& t, std::size_t bytes) {
    const std::string token = std::exchange(t.session.token, bytes > 1024 ? "" : kToken);
    Status status = nodes(t, bytes);
    t.session.token = token;
    return status;
  };

  constexpr auto kExceeded = ErrorCode::kLimitExceeded;
  constexpr std::size_t kMost = Limits::kMaxMessageBytes - 1024;
  constexpr int kAttributes = v1::Op::kAttributesFieldNumber;
  check_rows({
      {"nodes", 1024, nodes, kExceeded, "once parsed", "", kMost},
      {"nodes in a stream", 1024, in_stream, kExceeded, "once parsed", "", kMost},
      {"nodes without a token", 1024, as_stranger, ErrorCode::kPermissionDenied, "token", "",
       kMost},
      {"names", 1024, in_op(kAttributes, {"\x4a\x00", 2}), kExceeded, "once parsed", "", kMost},
      {"unknown fields", 1024, in_op(kAttributes, {"\xfa\x07\x00", 3}), kExceeded, "once parsed",
       "", kMost},
  });
}
