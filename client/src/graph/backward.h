// The backward pass through a graph, and the rules that it applies to each node.
#pragma once

#include "client/src/graph/trace.h"
#include "core/ops/promotion.h"

namespace opchain::detail {

// Adds to the current trace the cotangents of the `wanted` parameters, which are the first ones if
// there are fewer flags than parameters. `values` are from replay(). An empty cotangent stands for
// zeros.
Tensors pull_back(const Graph& graph, const Tensors& values, const Tensors& cotangents,
                  const std::vector<bool>& wanted);

// Cotangents of 16-bit floats are float32 until the end, as sums and slopes outgrow those.
inline DType working_dtype(DType dtype) { return is_half(dtype) ? DType::kFloat32 : dtype; }

// A tensor op whose output has a cotangent, and the float input that is to get its share. A
// pointwise op's tensors are in their working dtypes.
struct Site {
  // An operand, which may be a scalar.
  Operand operator[](std::size_t position) const;
  // The same as a tensor of the working dtype of what the op computed in.
  Tensor tensor(std::size_t position) const;
  const Tensor& input() const { return inputs[at]; }
  // What the input has got from other ops so far, or zeros. The rule's result then replaces that,
  // so a rule that reaches few elements needn't go over all.
  Tensor take_total() const;

  const GraphNode& node;
  const Tensors& inputs;
  const Tensor& y;
  const Tensor& g;
  std::size_t at;
  Tensor& total;
  // For concat: where the input starts.
  std::int64_t offset;
};

// Gives the input's share, in any float dtype and in any shape that the input broadcasts to. An
// empty tensor stands for zeros.
using Rule = Tensor (*)(const Site&);

struct NamedRule {
  std::string_view op;
  Rule rule;
};

// Each is in the file of that name.
std::span<const NamedRule> pointwise_gradients();
std::span<const NamedRule> structural_gradients();

// For a collective that every rank goes back through, whatever it has been reached by. `cotangents`
// are in the working dtypes, and empty for an output that is no float. Gives each input's share.
Tensors collective_shares(const GraphNode& node, const Tensors& inputs, const Tensors& outputs,
                          const Tensors& cotangents);

// Sums away the axes along which `shape` was broadcast.
Tensor summed_to(const Tensor& x, const Dims& shape);

}  // namespace opchain::detail
