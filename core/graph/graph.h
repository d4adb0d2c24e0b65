// A composite op: nodes in the order that they were issued, over numbered values.
#pragma once

#include <absl/functional/function_ref.h>

#include <any>
#include <memory>
#include <string>
#include <vector>

#include "core/ops/collective.h"

namespace opchain {

struct Graph;

// From 1. As an input, 0 stands for the next of Attributes::scalars.
using ValueId = std::uint32_t;
using Specs = std::vector<TensorSpec>;

// proto/opchain/v1/op.proto says what each does.
enum class NodeKind : std::uint8_t {
  kTensorOp,
  kCond,
  kWhile,
  kFailed,
  kEffect,
  kCustom,
  kCollective,
  // Its outputs are its last inputs. It redirects gradients, and never leaves the client.
  kIdentity,
};

struct GraphNode {
  std::string name;
  Attributes attributes = {};
  std::vector<std::shared_ptr<Graph>> bodies = {};
  std::uint32_t origin = 0;
  // For kIdentity: what stands in for its inputs' gradients, if anything does.
  std::any gradient = {};
  // For kCollective, in the client: the rank that it is of.
  std::any rank = {};

  // These follow from the name and the inputs' specs.
  NodeKind kind = NodeKind::kTensorOp;
  const OpDef* op = nullptr;
  DType compute = DType::kBool;

  std::vector<ValueId> inputs = {};
  std::vector<ValueId> outputs = {};
};

struct Graph {
  ValueId add_value(TensorSpec spec);
  // Numbers the node's outputs, which have these specs.
  const GraphNode& append(GraphNode node, Specs outputs);
  Specs specs_of(std::span<const ValueId> ids) const;

  // Here or in a body.
  bool has_effects() const;
  // Calls `visit` on each node, and on those of its bodies.
  void for_each_node(absl::FunctionRef<void(const GraphNode&)> visit) const;
  // Its nodes, inputs, parameters and results, with those of its bodies.
  std::size_t size() const;
  // Removes the nodes that make no difference: to a result, by an effect or by failing.
  void prune();

  std::string name;
  std::vector<ValueId> parameters;
  std::vector<GraphNode> nodes;
  std::vector<ValueId> results;
  // By ValueId.
  Specs values{1};
};

// The shape rule of the ops that the registry lacks.
using CustomRule = absl::FunctionRef<Result<Specs>(const GraphNode&, InputSpecs)>;

// As infer(), for a node whose bodies have been checked. Sets its kind, op and compute dtype.
Result<Specs> infer(GraphNode& node, InputSpecs inputs, CustomRule custom);

// For a graph from the wire, which has values for its parameters alone: checks it, and adds the
// rest.
Status complete(Graph& graph, CustomRule custom);

// A listing for people, one node to a line.
std::string to_string(const Graph& graph);

}  // namespace opchain
