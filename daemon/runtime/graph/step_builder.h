// Adds to a plan the steps that compute and move values.
#pragma once

#include "daemon/runtime/graph/plan.h"

namespace opchain::daemon {

// A node, and where its values are. A null input stands for a scalar.
struct Placed {
  const Graph* graph;
  const GraphNode* node;
  Slots inputs;
  Slots outputs;
  bool stored = true;
};

// `dying` is always the slots that nothing needs after the steps in question. The builder may reuse
// their storage, and it is for the caller to drop them.
class StepBuilder {
 public:
  explicit StepBuilder(Plan& plan) : plan_(plan) {}

  Slot* add_slot(const TensorSpec& spec, Dims strides);
  Slot* add_dense_slot(const TensorSpec& spec) { return add_slot(spec, dense_strides(spec.shape)); }
  // With the strides that the node's output would have op by op.
  Slot* add_output_slot(const GraphNode& node, const Slots& inputs, const TensorSpec& spec);

  // The reference is good until the next step is added.
  PlanStep& add(PlanStep step) { return plan_.steps.emplace_back(std::move(step)); }
  std::size_t next() const { return plan_.steps.size(); }
  // After the steps so far, if the last of them is reached.
  void drop(const Slots& slots);

  // One tensor op, or several to fuse.
  void add_tensor_ops(std::span<const Placed> members, const Slots& dying);
  void add_custom(const Placed& placed, const CustomOp& op);
  void add_check(const Placed& placed);
  void add_collective(const Placed& placed);
  // Returns the attributes in which a call is to put the scalar.
  Attributes* add_scalar(Slot* output);
  // The targets are row-major, so a source that isn't is copied.
  void add_transfer(const Placed& blamed, const Slots& sources, const Slots& targets);

 private:
  PlanStep& add_kernel(std::span<const Placed> members, const Slots& dying);
  void add_fused(std::span<const Placed> members, const Slots& dying);
  void add_view(const Placed& placed);
  void add_update(const Placed& placed, const Slots& dying);
  PlanStep& add_copy(const Placed& blamed, Slot* input, Slot* output);
  Call make_call(const OpDef& op, const Attributes& attributes, const Slots& inputs,
                 const TensorView& output, DType compute);
  Call make_conversion(Slot* input, const TensorView& output);

  Plan& plan_;
};

}  // namespace opchain::daemon
