// Records a thread's ops as a graph, in place of issuing them.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <opchain/function.h>

#include "client/src/issue.h"
#include "core/graph/graph.h"

namespace opchain::detail {

struct Composite {
  std::shared_ptr<Graph> graph;
  // What the graph's last parameters stand for.
  Tensors captures;
  // By result: whether it is a traced number.
  std::vector<bool> weak;
  bool has_effects = false;

  // The output of its `define`, once it has been sent to a worker.
  Tensor handle = {};
  // Set if that has failed, so that a cache can try again.
  std::shared_ptr<std::atomic<bool>> refused = {};
  std::size_t size = 0;
  // One for each group that the graph takes part in, and keeps.
  std::vector<Issue::Turn> turns = {};
};

// It is the thread's current trace for as long as it exists. Traces nest, and an inner one captures
// the tensors of outer ones as it does real ones.
class Trace {
 public:
  // An inner trace's name gets the outer one's in front.
  explicit Trace(std::string_view name);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace() { current_ = outer_; }

  static Trace* current() { return current_; }
  // Never used again in this process.
  std::uint64_t serial() const { return serial_; }

  // Where the outermost trace will run: that of the first real tensor or device that it met.
  const std::optional<Device>& known_device() const { return root_.device_; }
  // The same, or the binding's default device.
  const Device& device();
  void require(std::string_view op, const Device& device);

  Tensor parameter(const TensorSpec& spec, bool weak = false);
  Tensor parameter_for(const Operand& argument);
  Tensors parameters_for(std::span<const Operand> arguments);

  // Checks a node, and adds it. An empty tensor stands for a scalar.
  Tensors add(GraphNode node, const Tensors& inputs);
  // Adds one that has been checked.
  Tensors add(GraphNode node, const Tensors& inputs, Specs outputs);

  // Nothing can be added afterwards.
  Composite finish(const Tensors& results);

 private:
  Tensor tensor_of(ValueId value, bool weak = false) const;
  ValueId value_of(std::string_view op, const Tensor& tensor);

  static inline thread_local Trace* current_ = nullptr;

  Trace* const outer_;
  Trace& root_;
  const std::uint64_t serial_;
  std::optional<Device> device_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  Tensors captures_;
  absl::flat_hash_map<const TensorState*, ValueId> captured_;
};

// Traces `body` on stand-ins for the arguments.
Composite trace(std::string_view name, std::span<const Operand> arguments, const Body& body);

// Adds the graph's nodes to the current trace. Returns all their values, by ValueId.
Tensors replay(const Graph& graph, const Tensors& arguments);
// The same with the captures added, for the results alone.
Tensors replay(const Composite& composite, Tensors arguments);

Tensors pick(const Tensors& values, std::span<const ValueId> ids);

// For what a graph can't hold. `what` is such as "read a tensor's value".
void refuse_while_tracing(std::string_view what);

}  // namespace opchain::detail
