// Graphs to and from the wire.
#include "core/limits.h"
#include "core/text.h"
#include "proto/convert.h"

namespace opchain::wire {
namespace {

// `room` is what remains of Limits::kMaxGraphSize.
Status decode(const v1::Graph& graph, Graph& out, std::size_t depth, std::size_t& room) {
  std::size_t size = graph.parameters().size() + graph.results().size() + graph.nodes().size();
  for (const v1::Node& node : graph.nodes()) size += node.inputs().size() + node.bodies().size();
  if (size > room || depth > Limits::kMaxGraphDepth) {
    return failure(ErrorCode::kLimitExceeded,
                   "a graph has at most {} nodes and operands, and {} levels of bodies",
                   Limits::kMaxGraphSize, Limits::kMaxGraphDepth);
  }
  room -= size;

  out.name = printable(graph.name().substr(0, Limits::kMaxNameBytes));
  for (const v1::TensorSpec& parameter : graph.parameters()) {
    Result<TensorSpec> spec = wire::decode(parameter);
    if (!spec.ok()) return spec.status();
    out.parameters.push_back(out.add_value(std::move(*spec)));
  }
  out.nodes.reserve(graph.nodes().size());
  for (const v1::Node& node : graph.nodes()) {
    GraphNode& own = out.nodes.emplace_back(GraphNode{
        .name = node.name(),
        .origin = node.origin(),
        .inputs = {node.inputs().begin(), node.inputs().end()},
    });
    OPCHAIN_RETURN_IF_FAILED(wire::decode(node.attributes(), own.attributes));
    for (const v1::Graph& body : node.bodies()) {
      own.bodies.push_back(std::make_shared<Graph>());
      OPCHAIN_RETURN_IF_FAILED(decode(body, *own.bodies.back(), depth + 1, room));
    }
  }
  out.results.assign(graph.results().begin(), graph.results().end());
  return {};
}

}  // namespace

void encode(const Graph& graph, v1::Graph& out) {
  out.set_name(printable(graph.name));
  std::vector<ValueId> numbers(graph.values.size());
  ValueId count = 0;
  for (const ValueId id : graph.parameters) {
    numbers[id] = ++count;
    encode(graph.values[id], *out.add_parameters());
  }
  for (const GraphNode& node : graph.nodes) {
    if (node.kind == NodeKind::kIdentity) {
      auto input = node.inputs.end() - std::ssize(node.outputs);
      for (const ValueId id : node.outputs) numbers[id] = numbers[*input++];
      continue;
    }
    v1::Node& encoded = *out.add_nodes();
    encoded.set_name(node.name);
    encoded.set_origin(node.origin);
    encode(node.attributes, *encoded.mutable_attributes());
    for (const auto& body : node.bodies) encode(*body, *encoded.add_bodies());
    for (const ValueId id : node.inputs) encoded.add_inputs(numbers[id]);
    for (const ValueId id : node.outputs) numbers[id] = ++count;
  }
  for (const ValueId id : graph.results) out.add_results(numbers[id]);
}

Status decode(const v1::Graph& graph, Graph& out) {
  if (graph.ByteSizeLong() > Limits::kMaxGraphBytes) {
    return failure(ErrorCode::kLimitExceeded, "a graph has at most {} on the wire",
                   format_bytes(Limits::kMaxGraphBytes));
  }
  std::size_t room = Limits::kMaxGraphSize;
  return decode(graph, out, 0, room);
}

}  // namespace opchain::wire
