// The backward pass through collectives. What the ranks differentiate together is the sum of their
// results, so each collective's cotangents go back through its mirror image.
#include <algorithm>
#include <numeric>

#include "client/src/graph/backward.h"
#include "client/src/group/group_state.h"
#include "client/src/ops/compose.h"

namespace opchain::detail {
namespace {

Dims transposed(const Dims& counts, std::size_t ranks) {
  Dims mirror(counts.size());
  for (std::size_t n = 0; n < counts.size(); ++n)
    mirror[((n % ranks) * ranks) + (n / ranks)] = counts[n];
  return mirror;
}

class Mirror {
 public:
  explicit Mirror(const GraphNode& node)
      : rank(std::any_cast<const Rank&>(node.rank)),
        kind(*find_collective(node.name)),
        part(*node.attributes.part) {}

  // Takes something of the output's shape back to the input's, summing what meets. Either tensor is
  // empty on a rank that has no such thing.
  Tensor back(const Tensor& from_output, const Tensor& input, DType dtype) const {
    Part own{.root = part.root, .counts = part.counts};
    if (kind == Collective::kAllToAll) own.counts = transposed(part.counts, part.ranks);
    TensorSpec whole{dtype, {}};
    if (!from_output) whole.shape = whole_shape(spec_of(input).shape);
    const Tensors shares = collective(rank, mirrored(), own, {&from_output, from_output ? 1U : 0U},
                                      from_output ? nullptr : &whole);
    return input ? reshape(shares[0], input.shape()) : Tensor();
  }

  // `g` and `y` are the result's cotangent and the result, as every rank's `x` met them.
  Tensor share_of_reduction(const Tensor& x, const Tensor& g,
                            const std::function<Tensor()>& y) const {
    switch (part.reduction) {
      case Reduction::kMean:
        return g / rank.size();
      case Reduction::kMin:
      case Reduction::kMax: {
        // Equal extremes share alike.
        const Tensor chosen = x == y();
        return where(chosen, g / rank.all_reduce(converted(chosen, g.dtype())), 0);
      }
      case Reduction::kProduct: {
        const Tensor is_zero = converted(x == 0, DType::kFloat64);
        const Tensor factor = converted(x, DType::kFloat64) + is_zero;
        const Tensor other_zeros = rank.all_reduce(is_zero) - is_zero;
        return where(other_zeros == 0, g * (rank.all_reduce(factor, Reduction::kProduct) / factor),
                     0);
      }
      default:
        return g;
    }
  }

  const Rank& rank;
  const Collective kind;
  const Part& part;

 private:
  Collective mirrored() const {
    using enum Collective;
    constexpr std::pair<Collective, Collective> kPairs[] = {
        {kReduce, kBroadcast}, {kGather, kScatter}, {kAllGather, kReduceScatter}};
    for (const auto& [a, b] : kPairs) {
      if (kind == a || kind == b) return kind == a ? b : a;
    }
    return kind;
  }

  // For a rank that isn't the root of a reduce or a gather.
  Dims whole_shape(Dims shape) const {
    if (kind != Collective::kGather) return shape;
    if (shape.empty()) shape = {1};
    shape[0] = part.counts.empty()
                   ? shape[0] * part.ranks
                   : std::accumulate(part.counts.begin(), part.counts.end(), std::int64_t{0});
    return shape;
  }
};

Tensors all_reduce_shares(const Mirror& mirror, const Tensors& inputs, const Tensors& outputs,
                          const Tensors& cotangents) {
  Tensors floats;
  std::ranges::copy_if(cotangents, std::back_inserter(floats),
                       [](const Tensor& g) { return bool(g); });
  const Tensors totals = mirror.rank.all_reduce(floats);
  Tensors shares(inputs.size());
  auto total = totals.begin();
  for (std::size_t n = 0; n < inputs.size(); ++n) {
    if (cotangents[n])
      shares[n] = mirror.share_of_reduction(inputs[n], *total++, [&] { return outputs[n]; });
  }
  return shares;
}

}  // namespace

Tensors collective_shares(const GraphNode& node, const Tensors& inputs, const Tensors& outputs,
                          const Tensors& cotangents) {
  const Mirror mirror(node);
  if (mirror.kind == Collective::kSend) {
    throw invalid("grad: send has no gradient; use all_to_all, or stop_gradient").error();
  }
  if (mirror.kind == Collective::kAllReduce)
    return all_reduce_shares(mirror, inputs, outputs, cotangents);
  const auto first = [](const Tensors& tensors) { return tensors.empty() ? Tensor() : tensors[0]; };
  const Tensor x = first(inputs);
  const DType dtype = x ? x.dtype() : outputs[0].dtype();
  const Tensor g = mirror.back(first(cotangents), x, working_dtype(dtype));
  if (!reduces(mirror.kind)) return {g};
  return {mirror.share_of_reduction(x, g, [&] { return mirror.back(first(outputs), x, dtype); })};
}

}  // namespace opchain::detail
