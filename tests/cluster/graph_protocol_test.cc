// Graphs as another language's client would send them, well-formed and not.
#include <random>

#include "tests/cluster/raw_session.h"

namespace {

const std::string kParameter = "parameters { dtype: INT64 shape: 3 } ";

// Doubles its argument until the sum reaches 100.
const std::string kLoop = kParameter + "nodes { name: 'while_loop' inputs: 1 bodies { " +
                          kParameter +
                          R"(nodes { name: 'sum' inputs: 1 }
      nodes { name: 'less' inputs: [2, 0] attributes { scalars { integer: 100 } } } results: 3 }
    bodies { )" + kParameter +
                          "nodes { name: 'add' inputs: [1, 1] } results: 2 } } results: 2";

struct Raw {
  Raw() {
    REQUIRE(session.open().ok());
    REQUIRE(session
                .execute("name: 'arange' outputs: 1 attributes { scalars { integer: 1 } "
                         "scalars { integer: 4 } scalars { integer: 1 } }")
                .ok());
  }
  oc::Status define(const v1::Graph& graph) {
    v1::Op op =
        parse<v1::Op>("name: 'define' reply: 1 outputs: " + std::to_string(function = ++id));
    *op.mutable_graph() = graph;
    return session.execute(op);
  }
  oc::Status define(const std::string& graph) { return define(parse<v1::Graph>(graph)); }
  oc::Status call(const std::string& rest) {
    return session.execute(
        fmt::format("name: 'call' reply: 1 inputs: {} {} outputs: {}", function, rest, ++id));
  }

  WorkerProcess worker;
  RawSession session{worker};
  std::uint64_t id = 1;
  std::uint64_t function = 0;
};

TEST_CASE("a graph is defined and called through the bare protocol", "[cpu]") {
  Raw raw;
  REQUIRE(raw.define(kLoop).ok());
  CHECK(raw.session.result.specs(0).shape(0) == 3);
  REQUIRE(raw.call("inputs: 1").ok());
  CHECK(*raw.session.fetch(raw.id) == Ints{32, 64, 96});

  CHECK_THAT(raw.call("").message(), Contains("takes 1 arguments, not 0"));
  CHECK_THAT(raw.call("inputs: 0").message(), Contains("must be int64(3,)"));
  CHECK_THAT(raw.call(fmt::format("inputs: {}", raw.function)).message(),
             Contains("not uint8(0,)"));
  CHECK_THAT(raw.call("inputs: 1 outputs: 100").message(), Contains("gives 1 outputs, not 2"));
  raw.function = GENERATE(0, 1);
  CHECK_THAT(raw.call("inputs: 1").message(), Contains("output of a define"));
}

TEST_CASE("a malformed graph is refused with a coded error, which its calls share", "[cpu]") {
  Raw raw;
  const std::string body = "bodies { " + kParameter + "results: 1 } ";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"nodes { name: 'negative' inputs: 2 }", "value 2 isn't defined yet"},
      {"results: 2", "value 2 isn't defined yet"},
      {"results: 0", "0 is no value"},
      {"nodes { name: 'add' inputs: 1 }", "takes 2 inputs, not 1"},
      {"nodes { name: 'add' inputs: [1, 0] }", "has 0 scalars"},
      {"nodes { name: 'fetch' inputs: 1 }", "no such op"},
      {"nodes { name: 'positions' inputs: 1 }", "depends on data"},
      {"nodes { name: 'publish' }", "takes 1 inputs"},
      {"nodes { name: 'negative' inputs: 1 " + body + "}", "takes no bodies"},
      {"nodes { name: 'cond' inputs: [1, 1] " + body + body + "}", "must be one bool"},
      {"nodes { name: 'while_loop' inputs: 1 " + body + "}", "takes 2 bodies"},
      {"nodes { name: 'while_loop' inputs: 1 " + body + body + "}", "is int64(3,), not bool()"},
      {"parameters { dtype: INT8 shape: -1 }", "negative"},
      {"parameters { shape: 1 }", "not a dtype"},
  };
  const std::string start = "name: 'f' " + kParameter;
  for (const auto& [graph, message] : cases) {
    INFO(graph);
    const oc::Status refusal = raw.define(start + graph);
    REQUIRE(code_of(refusal) == ErrorCode::kInvalidArgument);
    CHECK_THAT(refusal.message(), Contains(message));
    CHECK(raw.call("inputs: 1").message() == refusal.message());
  }
  CHECK(code_of(raw.session.execute("name: 'define' reply: 1 outputs: 900")) ==
        ErrorCode::kInvalidArgument);
}

TEST_CASE("an argument that was skipped fails all that depends on it", "[cpu]") {
  Raw raw;
  REQUIRE(raw.define(kParameter +
                     "nodes { name: 'flip' inputs: 1 } nodes { name: 'sort' inputs: 2 } "
                     "nodes { name: 'sort' inputs: 3 } results: 4")
              .ok());
  REQUIRE(!raw.session.execute("name: 'add' reply: 1 inputs: 1 outputs: 10 out_chain: 11").ok());
  REQUIRE(code_of(raw.session.execute(
              "name: 'copy' reply: 1 inputs: 1 outputs: 12 in_chain: 11 seen {}")) ==
          ErrorCode::kSkipped);
  raw.id = 12;
  CHECK(code_of(raw.call("inputs: 12")) == ErrorCode::kSkipped);
  CHECK(code_of(raw.session.fetch(raw.id).status()) == ErrorCode::kSkipped);
}

TEST_CASE("graphs that are too large or too deep are refused", "[cpu]") {
  Raw raw;
  v1::Graph deep;
  v1::Graph* inner = &deep;
  for (std::size_t n = 0; n <= oc::Limits::kMaxGraphDepth; ++n)
    inner = inner->add_nodes()->add_bodies();
  CHECK(code_of(raw.define(deep)) == ErrorCode::kLimitExceeded);

  v1::Graph wide = parse<v1::Graph>(kParameter);
  wide.mutable_results()->Resize(oc::Limits::kMaxGraphSize, 1);
  CHECK(code_of(raw.define(wide)) == ErrorCode::kLimitExceeded);

  wide.mutable_results()->Clear();
  v1::Node& node = *wide.add_nodes();
  node = parse<v1::Node>("name: 'concat' attributes { axes { values: 0 } }");
  node.mutable_inputs()->Resize(oc::Limits::kMaxOperands, 1);
  oc::Status status;
  while (status.ok() && raw.id < 100) status = raw.define(wide);
  CHECK(code_of(status) == ErrorCode::kLimitExceeded);
  REQUIRE(raw.session.free(raw.id - 1).ok());
  CHECK(raw.define(wide).ok());
}

// Most are refused, and the rest are run.
TEST_CASE("no random graph hurts the worker", "[cpu]") {
  Raw raw;
  std::mt19937_64 random(Catch::rngSeed());
  const std::vector<std::string> names = {"add",     "less",   "floor_divide", "sum",
                                          "flip",    "take",   "cond",         "sort",
                                          "scatter", "assign", "where",        "concat"};
  const std::function<void(v1::Graph&, int)> grow = [&](v1::Graph& graph, int depth) {
    graph = parse<v1::Graph>(kParameter + "nodes { name: 'any' inputs: 1 }");
    for (std::uint32_t values = 2; values < 2 + (random() % 4); ++values) {
      v1::Node& node = *graph.add_nodes();
      node.set_name(names[random() % names.size()]);
      const oc::OpDef* const op = oc::find_op(node.name());
      const int arity = op == nullptr ? 2 : op->arity > 3 ? 2 + (random() % 2) : op->arity;
      for (int n = 0; n < arity; ++n) node.add_inputs(1 + (random() % values));
      if (random() % 2 == 0) node.mutable_attributes()->mutable_axes()->add_values(0);
      for (int n = 0; op == nullptr && depth < 2 && n < 2; ++n) grow(*node.add_bodies(), depth + 1);
    }
    graph.add_results(1 + (random() % (graph.nodes_size() + 1)));
  };
  int ran = 0;
  for (int round = 0; round < 1000; ++round) {
    v1::Graph graph;
    grow(graph, 0);
    INFO(graph.ShortDebugString());
    oc::Status status = raw.define(graph);
    if (status.ok()) status = raw.call("inputs: 1");
    ran += status.ok();
    REQUIRE((status.ok() || status.code() <= ErrorCode::kFailed));
  }
  CHECK(ran > 100);
}

}  // namespace
