#include "client/src/graph/backward.h"

#include <opchain/gradient.h>

#include <algorithm>
#include <ranges>

#include "client/src/ops/compose.h"

namespace opchain::detail {
namespace {

bool is_real(const TensorSpec& spec) { return kind_of(spec.dtype) == Kind::kReal; }

Tensor in_working_dtype(const Tensor& x) { return x ? converted(x, working_dtype(x.dtype())) : x; }

Rule gradient_rule_of(const GraphNode& node) {
  const std::span<const NamedRule> rules =
      node.op->kind == OpKind::kPointwise ? pointwise_gradients() : structural_gradients();
  const auto found = std::ranges::find(rules, node.name, &NamedRule::op);
  if (found == rules.end()) throw invalid("grad: {} has no gradient", node.name).error();
  return found->rule;
}

// Their results may be reached on another rank alone.
void refuse_collectives_within(const GraphNode& node) {
  const auto refuse = [&](const GraphNode& inner) {
    if (inner.kind != NodeKind::kCollective) return;
    throw invalid(
        "grad: a {} with collectives has no gradient; use stop_gradient on what goes into it",
        node.name)
        .error();
  };
  for (const auto& body : node.bodies) body->for_each_node(refuse);
}

class Pass {
 public:
  Pass(const Graph& graph, const Tensors& values, const std::vector<bool>& wanted)
      : graph_(graph), values_(values), active_(values.size()), totals_(values.size()) {
    for (std::size_t n = 0; n < wanted.size(); ++n) active_[graph.parameters[n]] = wanted[n];
    for (const GraphNode& node : graph.nodes) {
      const bool stops = node.kind == NodeKind::kIdentity && !node.gradient.has_value();
      if (stops || !carries_gradient(node)) continue;
      for (const ValueId output : node.outputs) active_[output] = is_real(graph.values[output]);
    }
  }

  void add(ValueId id, const Tensor& share) {
    if (!share || !active_[id]) return;
    const TensorSpec& spec = graph_.values[id];
    Tensor fitted = converted(summed_to(share, spec.shape), working_dtype(spec.dtype));
    totals_[id] = totals_[id] ? totals_[id] + fitted : std::move(fitted);
  }

  void go_through(const GraphNode& node) {
    if (node.kind == NodeKind::kCollective) return through_collective(node);
    if (any_active(node.inputs)) refuse_collectives_within(node);
    const auto reached = [&](ValueId output) { return static_cast<bool>(totals_[output]); };
    if (std::ranges::none_of(node.outputs, reached)) return;
    if (node.kind == NodeKind::kTensorOp) return through_tensor_op(node);
    if (node.kind == NodeKind::kCond) return through_cond(node);
    if (node.kind == NodeKind::kIdentity) return through_custom_rule(node);
    throw invalid("grad: {} has no gradient; give it one with custom_vjp, or use stop_gradient",
                  node.name)
        .error();
  }

  Tensor total(ValueId id) const {
    return totals_[id] ? converted(totals_[id], graph_.values[id].dtype) : zeros_like(values_[id]);
  }

 private:
  bool any_active(std::span<const ValueId> ids) const {
    return std::ranges::any_of(ids, [&](ValueId id) -> bool { return active_[id]; });
  }

  // One rank can't see what the others differentiate, and all must go back through the same
  // collectives. So for those the dtype decides.
  bool carries_gradient(const GraphNode& node) const {
    if (node.kind != NodeKind::kCollective || is_message(*find_collective(node.name))) {
      return any_active(node.inputs);
    }
    return std::ranges::any_of(node.inputs.empty() ? node.outputs : node.inputs,
                               [&](ValueId id) { return is_real(graph_.values[id]); });
  }

  void through_collective(const GraphNode& node) {
    if (!carries_gradient(node)) return;
    Tensors cotangents;
    for (const ValueId id : node.outputs) {
      const DType dtype = working_dtype(graph_.values[id].dtype);
      cotangents.push_back(totals_[id] || !active_[id] ? totals_[id]
                                                       : zeros_like(values_[id], dtype));
    }
    const Tensors shares = collective_shares(node, pick(values_, node.inputs),
                                             pick(values_, node.outputs), cotangents);
    for (std::size_t n = 0; n < node.inputs.size(); ++n) add(node.inputs[n], shares[n]);
  }

  void through_tensor_op(const GraphNode& node) {
    const Rule rule = gradient_rule_of(node);
    Tensors inputs = pick(values_, node.inputs);
    const ValueId output = node.outputs[0];
    Tensor y = values_[output];
    if (node.op->kind == OpKind::kPointwise) {
      std::ranges::transform(inputs, inputs.begin(), in_working_dtype);
      y = in_working_dtype(y);
    }
    // The first input comes last, so that an update can be undone in the cotangent's own memory.
    const bool joins = node.op->kind == OpKind::kConcat;
    const std::size_t axis = joins ? indexed_axis(node.attributes, y.ndim()) : 0;
    std::int64_t offset = joins ? spec_of(y).shape[axis] : 0;
    for (std::size_t at = inputs.size(); at-- > 0;) {
      const ValueId id = node.inputs[at];
      if (joins) offset -= graph_.values[id].shape[axis];
      if (active_[id]) add(id, rule({node, inputs, y, totals_[output], at, totals_[id], offset}));
    }
  }

  // The branch that was taken runs again, and then backwards.
  void through_cond(const GraphNode& node) {
    if (std::ranges::any_of(node.bodies, &Graph::has_effects)) {
      throw invalid("grad: a cond with side effects has no gradient").error();
    }
    const auto ids = std::span(node.inputs).subspan(1);
    std::vector<bool> wanted;
    for (const ValueId id : ids) wanted.push_back(active_[id]);
    const auto backwards = [&](const Graph& body) -> Body {
      return [&](const Tensors& /*none*/) {
        return pull_back(body, replay(body, pick(values_, ids)), pick(totals_, node.outputs),
                         wanted);
      };
    };
    const Tensors shares =
        cond(values_[node.inputs[0]], backwards(*node.bodies[0]), backwards(*node.bodies[1]));
    auto share = shares.begin();
    for (const ValueId id : ids) {
      if (active_[id]) add(id, *share++);
    }
  }

  void through_custom_rule(const GraphNode& node) {
    const auto ids = std::span(node.inputs).first(node.inputs.size() - node.outputs.size());
    if (any_active(std::span(node.inputs).subspan(ids.size()))) {
      throw invalid(
          "custom_vjp: the function uses a tensor that is being differentiated and isn't among its "
          "arguments")
          .error();
    }
    Tensors cotangents;
    for (const ValueId output : node.outputs) cotangents.push_back(total(output));
    const Tensors shares = std::any_cast<const Backward&>(node.gradient)(
        pick(values_, ids), pick(values_, node.outputs), std::move(cotangents));
    for (std::size_t n = 0; n < ids.size(); ++n) {
      const TensorSpec& spec = graph_.values[ids[n]];
      if (active_[ids[n]] && shares[n] && spec_of(shares[n]).shape != spec.shape) {
        check("custom_vjp", shares[n], invalid("it can't be the cotangent of {}", to_string(spec)));
      }
      add(ids[n], shares[n]);
    }
  }

  const Graph& graph_;
  const Tensors& values_;
  // By value: whether it is a float that depends on a wanted parameter, and its cotangent so far.
  std::vector<bool> active_;
  Tensors totals_;
};

}  // namespace

Tensors pull_back(const Graph& graph, const Tensors& values, const Tensors& cotangents,
                  const std::vector<bool>& wanted) {
  Pass pass(graph, values, wanted);
  for (std::size_t n = 0; n < cotangents.size(); ++n) pass.add(graph.results[n], cotangents[n]);
  for (const GraphNode& node : std::views::reverse(graph.nodes)) pass.go_through(node);
  Tensors gradients;
  for (std::size_t n = 0; n < wanted.size(); ++n) {
    if (wanted[n]) gradients.push_back(pass.total(graph.parameters[n]));
  }
  return gradients;
}

Operand Site::operator[](std::size_t position) const {
  if (inputs[position]) return inputs[position];
  const Scalar& scalar =
      node.attributes.scalars[std::count(node.inputs.begin(), node.inputs.begin() + position, 0)];
  // As the op had it.
  if (node.compute == DType::kFloat16) return static_cast<float>(convert<Float16>(scalar));
  if (node.compute == DType::kBFloat16) return static_cast<float>(convert<BFloat16>(scalar));
  return scalar;
}

Tensor Site::tensor(std::size_t position) const {
  return as_tensor((*this)[position], working_dtype(node.compute), g.device());
}

Tensor Site::take_total() const {
  return total ? std::exchange(total, {}) : zeros_like(input(), working_dtype(input().dtype()));
}

Tensor summed_to(const Tensor& x, const Dims& shape) {
  const Dims& own = spec_of(x).shape;
  if (own == shape) return x;
  const std::size_t extra = own.size() - shape.size();
  Shape axes;
  for (std::size_t axis = 0; axis < own.size(); ++axis) {
    if (own[axis] != (axis < extra ? 1 : shape[axis - extra])) axes.push_back(axis);
  }
  const Tensor total = axes.empty() ? x : sum(x, axes);
  return spec_of(total).shape == shape ? total : reshape(total, {shape.begin(), shape.end()});
}

}  // namespace opchain::detail
