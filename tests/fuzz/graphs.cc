// Composite ops: a graph with branches, loops and effects is decoded, checked, planned for several
// layouts and run_graphs.
#include "proto/convert.h"
#include "tests/fuzz/damage.h"
#include "tests/fuzz/rig.h"
#include "tests/fuzz/script.h"

namespace opchain::fuzz {
namespace {

constexpr int kMaxDepth = 3;
const TensorSpec kTruth{DType::kBool, {}};
const TensorSpec kCounter{DType::kInt64, {}};

class GraphWriter final : public Calls {
 public:
  GraphWriter(Choices& choices, const Specs& parameters, int depth)
      : Calls(choices), depth_(depth) {
    for (const TensorSpec& spec : parameters) {
      wire::encode(spec, *graph_.add_parameters());
      values().push_back({++last_id_, spec});
    }
  }

  void add_nodes() {
    for (auto left = choices().below(depth_ == 0 ? 16 : 5); left > 0; --left) {
      const std::uint64_t kind = choices().below(16);
      if (kind < 10 || depth_ == kMaxDepth) {
        call_any();
      } else if (kind < 11) {
        add("failed", {any()}, {}, {kTruth});
      } else if (kind < 13) {
        add_cond();
      } else if (kind < 15) {
        add_loop();
      } else {
        add_effect();
      }
    }
  }

  v1::Graph finish(const Values& results) {
    for (const Value& result : results) graph_.add_results(result.id);
    return std::move(graph_);
  }

 private:
  std::uint64_t write(std::string_view name, const Ids& inputs, const Attributes& attributes,
                      std::size_t outputs) override {
    v1::Node& node = *graph_.add_nodes();
    node.set_name(std::string(name));
    node.mutable_inputs()->Add(inputs.begin(), inputs.end());
    wire::encode(attributes, *node.mutable_attributes());
    return std::exchange(last_id_, last_id_ + outputs) + 1;
  }
  // One wrong node has the whole graph refused.
  bool risks_fault() override { return choices().one_in(64); }

  GraphWriter body(const Values& arguments) { return {choices(), specs_of(arguments), depth_ + 1}; }

  // Some nodes, and then values like these.
  Values compute(const Specs& specs) {
    add_nodes();
    Values results;
    for (const TensorSpec& spec : specs) results.push_back(with_spec(spec));
    return results;
  }

  void add_control(std::string_view name, const Values& inputs, const Specs& outputs,
                   v1::Graph first, v1::Graph second) {
    add(name, inputs, {}, outputs);
    v1::Node& node = *graph_.mutable_nodes()->rbegin();
    *node.add_bodies() = std::move(first);
    *node.add_bodies() = std::move(second);
  }

  void add_cond() {
    Values inputs = several(3);
    GraphWriter yes = body(inputs);
    GraphWriter no = body(inputs);
    yes.add_nodes();
    const Values results = yes.several(3);
    const Specs outputs = specs_of(results);
    inputs.insert(inputs.begin(), choices().flip() ? *call("any", {any()}) : with_spec(kTruth));
    add_control("cond", inputs, outputs, yes.finish(results), no.finish(no.compute(outputs)));
  }

  // The first of the state counts the rounds, and the last inputs may be constants.
  void add_loop() {
    Values inputs = several(4);
    Specs state = specs_of(inputs);
    state.resize(state.size() - choices().below(state.size()));
    inputs.insert(inputs.begin(), with_spec(kCounter));
    const Value counter{1, kCounter};

    GraphWriter test = body(inputs);
    const Values goes_on =
        choices().one_in(32)
            ? test.compute({kTruth})
            : Values{*test.call("less", {counter, {}}, {.scalars = {choices().pick({3, 0, 5})}})};
    GraphWriter next = body(inputs);
    Values results = next.compute(state);
    results.insert(results.begin(), *next.call("add", {counter, {}}, {.scalars = {1}}));
    add_control("while_loop", inputs, specs_of(results), test.finish(goes_on),
                next.finish(results));
  }

  void add_effect() {
    const std::string_view name = choices().pick({"publish", "remove", "save"});
    const Value x = any();
    if (x.spec.bytes() > 4 * kMiB) return;
    add(name, name == "remove" ? Values() : Values{x}, {.name = "a", .path = "a.npy"});
  }

  const int depth_;
  v1::Graph graph_;
  std::uint64_t last_id_ = 0;
};

void add_names(const v1::Graph& graph, Reached& names) {
  for (const v1::Node& node : graph.nodes()) {
    names.insert(node.name());
    for (const v1::Graph& body : node.bodies()) add_names(body, names);
  }
}

Reached run_graphs(std::string_view input) {
  Choices choices(input);
  const Setting setting = Setting::choose(choices);
  Script script(choices);
  for (const Value& result : define_and_call(script)) script.add("fetch", {result});
  if (choices.one_in(4)) script.disturb();

  Reached nodes;
  for (const v1::Batch& batch : script.batches()) {
    for (const v1::Op& op : batch.ops()) add_names(op.graph(), nodes);
  }
  return play({std::move(script.batches())}, setting).contains("call") ? nodes : Reached();
}

}  // namespace

Values define_and_call(Script& script) {
  Choices& choices = script.choices();
  // First, as the graph may use up the input.
  const std::uint64_t damages = choices.pick({0, 0, 0, 0, 1, 3});
  Choices damaging(choices.bytes(8 * damages));
  Choices calling(choices.bytes(24));

  const Specs parameters = specs_of(script.several(4));
  GraphWriter writer(choices, parameters, 0);
  writer.add_nodes();
  const Values outputs = writer.several(4);
  const Value function = script.add_handle("define");
  v1::Graph& graph = *script.last_op().mutable_graph() = writer.finish(outputs);
  for (std::uint64_t n = 0; n < damages; ++n) damage(graph, damaging);

  Values results;
  for (int calls = calling.pick({1, 2, 3, 7}); calls > 0; --calls) {
    if (calling.one_in(4)) script.switch_chain();
    Values inputs{function};
    Attributes attributes;
    for (const TensorSpec& spec : parameters) {
      const bool is_scalar = spec.shape.empty() && calling.flip();
      if (is_scalar) attributes.scalars.push_back(calling.scalar());
      inputs.push_back(is_scalar ? Value() : script.with_spec(spec));
    }
    results = script.add("call", inputs, attributes, specs_of(outputs));
    if (calling.one_in(3)) script.release();
  }
  return results;
}

const Target kGraphs{run_graphs, [] { return noisy_seeds(100, 500); }};

}  // namespace opchain::fuzz
