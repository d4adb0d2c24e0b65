// The gradient rules of the ops that move, gather and fold elements.
#include <algorithm>
#include <numeric>

#include "client/src/graph/backward.h"
#include "client/src/ops/compose.h"
#include "core/ops/axes.h"

namespace opchain::detail {
namespace {

Tensor reshaped(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : reshape(x, shape);
}

// Each element's row-major position.
Tensor numbered(const Tensor& x) { return reshape(arange(x.size(), x.device()), x.shape()); }

// The op `name` on `leading` and the site's index tensors, which start at input `first`.
Tensor with_indices(std::string_view name, std::vector<Operand> leading, const Site& s,
                    std::size_t first, const Attributes& attributes) {
  leading.insert(leading.end(), s.inputs.begin() + first, s.inputs.end());
  return apply(name, leading, &attributes);
}

Tensor unreshaped(const Site& s) { return reshaped(s.g, s.input().shape()); }

Tensor unpermuted(const Site& s) {
  const Dims& axes = *s.node.attributes.axes;
  Shape inverse(axes.size());
  for (std::size_t n = 0; n < axes.size(); ++n) inverse[*resolve_axis(axes[n], axes.size())] = n;
  return permute_dims(s.g, inverse);
}

Tensor unindexed(const Site& s) {
  const Index& index = s.node.attributes.index;
  const bool first = !s.total;
  const Tensor total = s.take_total();
  return update(total, index, first ? s.g : total[index] + s.g);
}

// A window that can't be assigned to shows some element more than once.
Tensor unwindowed(const Site& s) {
  const Attributes& window = s.node.attributes;
  const TensorSpec* const specs[] = {&spec_of(s.input()), &spec_of(s.g)};
  if (Inferred ignored; infer(*find_op("assign"), window, specs, ignored).ok()) {
    const Tensor total = s.take_total();
    return call("assign", {total, call("window", {total}, window) + s.g}, window);
  }
  const Tensor positions = call("window", {numbered(s.input())}, window);
  return reshape(scatter_add(flattened(s.take_total()), {positions}, s.g), s.input().shape());
}

Tensor unconcatenated(const Site& s) {
  const std::size_t axis = indexed_axis(s.node.attributes, s.g.ndim());
  return sliced(s.g, axis, Slice{s.offset, s.offset + s.input().shape()[axis]});
}

Tensor untaken(const Site& s) {
  return with_indices("scatter_add", {s.take_total(), s.g}, s, 1, s.node.attributes);
}

// What a scatter would overwrite, or add to, in `x`.
Tensor under_scatter(const Site& s, const Tensor& x) {
  const Attributes& attributes = s.node.attributes;
  const Tensor target = attributes.shape.empty() ? x : call("window", {x}, attributes);
  return with_indices("take", {target}, s, 2, {.axes = attributes.axes});
}

// Of several values for one element, only the last counts.
Tensor unscattered(const Site& s) {
  const Attributes& attributes = s.node.attributes;
  if (s.at == 0) {
    return with_indices("scatter", {s.g, zeros({}, s.g.dtype(), s.g.device())}, s, 2, attributes);
  }
  const Shape target =
      attributes.shape.empty() ? s.g.shape() : TensorSpec{{}, attributes.shape}.info().shape;
  const Tensors indices = broadcast_arrays({s.inputs.begin() + 2, s.inputs.end()});
  const auto first = target.begin() + indexed_axis(attributes, target.size());
  const auto after = first + std::ssize(indices);
  const Tensor own = numbered(indices[0]);
  const Tensor last = scatter(zeros({first, after}, DType::kInt64, s.g.device()), indices, own);
  Shape spread = own.shape();
  spread.resize(spread.size() + (target.end() - after), 1);
  return where(reshape(gather(last, indices) == own, spread), under_scatter(s, s.g), 0);
}

// A view of the cotangent would keep that from being cleared in place.
Tensor unassigned(const Site& s) {
  if (s.at == 1) return copy(call("window", {s.g}, s.node.attributes));
  return call("assign", {s.g, zeros({}, s.g.dtype(), s.g.device())}, s.node.attributes);
}

// Moves the elements `distance` places towards the start of the axis, or the end if it is negative.
Tensor shifted(const Tensor& x, std::size_t axis, std::int64_t distance, Scalar filler) {
  Shape gap = x.shape();
  gap[axis] = std::min(std::abs(distance), gap[axis]);
  const Tensor filling = full(gap, filler, x.dtype(), x.device());
  return distance > 0 ? concat({sliced(x, axis, Slice{.start = distance}), filling}, axis)
                      : concat({filling, sliced(x, axis, Slice{.stop = distance})}, axis);
}

Tensor uncumulated_sum(const Site& s) {
  const std::int64_t axis = indexed_axis(s.node.attributes, s.g.ndim());
  return flip(cumulative_sum(flip(s.g, axis), axis), axis);
}

// t[i] = g[i] + x[i + 1] * t[i + 1] is solved by doubling, which divides by nothing. Partial
// products need the range of float64, in which the ops themselves multiply.
Tensor uncumulated_product(const Site& s) {
  const std::size_t axis = indexed_axis(s.node.attributes, s.g.ndim());
  const Tensor x = converted(s.input(), DType::kFloat64);
  Tensor tail = s.g;
  Tensor factor = shifted(x, axis, 1, 0);
  for (std::int64_t reach = 1; reach < s.g.shape()[axis]; reach *= 2) {
    tail = tail + (factor * shifted(tail, axis, reach, 0));
    factor = factor * shifted(factor, axis, reach, 0);
  }
  return shifted(cumulative_prod(x, axis), axis, -1, 1) * tail;
}

Tensor unsorted(const Site& s) {
  return scatter_along_axis(zeros_like(s.g), call("argsort", {s.input()}, s.node.attributes), s.g);
}

Tensor unmultiplied(const Site& s) {
  Tensor a = s.inputs[0];
  Tensor b = s.inputs[1];
  Tensor g = converted(s.g, s.node.compute);
  if (b.ndim() == 1) b = expand_dims(b, -1), g = expand_dims(g, -1);
  if (a.ndim() == 1) a = expand_dims(a, 0), g = expand_dims(g, -2);
  // A batch that met one matrix is one tall product, and not many to sum.
  if (s.at == 1 && b.ndim() == 2 && a.size() > 0 && g.size() > 0) {
    a = reshaped(a, {a.size() / a.shape().back(), a.shape().back()});
    g = reshaped(g, {a.shape()[0], b.shape()[1]});
  }
  const Tensor share = s.at == 0 ? matmul(g, matrix_transpose(b)) : matmul(matrix_transpose(a), g);
  return reshaped(summed_to(share, spec_of(s.at == 0 ? a : b).shape), s.input().shape());
}

Shape reduced_axes(const Site& s) {
  const AxisSet reduced = *resolve_axes(s.node.attributes.axes, s.input().ndim());
  Shape axes;
  for (std::size_t axis = 0; axis < s.input().ndim(); ++axis) {
    if (reduced[axis]) axes.push_back(axis);
  }
  return axes;
}

// A reduction's result with its axes kept.
Tensor kept(const Site& s, const Tensor& result) {
  Shape shape = s.input().shape();
  for (const std::int64_t axis : reduced_axes(s)) shape[axis] = 1;
  return reshaped(result, shape);
}

Tensor unsummed(const Site& s) {
  return broadcast_to(converted(kept(s, s.g), working_dtype(s.input().dtype())), s.input().shape());
}

Tensor unaveraged(const Site& s) {
  const std::int64_t count = reduced_count("mean", s.input(), reduced_axes(s));
  return broadcast_to(kept(s, s.g) / count, s.input().shape());
}

// Equal extremes share alike.
Tensor unchosen(const Site& s) {
  const Tensor chosen = s.input() == kept(s, s.y);
  const Tensor g = kept(s, s.g);
  return where(chosen, g / sum(chosen, reduced_axes(s), true, g.dtype()), 0);
}

// The product of the elements before each, times that of those after it.
Tensor unproduct(const Site& s) {
  if (s.input().size() == 0) return {};
  const Shape axes = reduced_axes(s);
  Shape last(axes.size());
  std::ranges::iota(last, -std::ssize(axes));
  const Tensor moved = moveaxis(converted(s.input(), DType::kFloat64), axes, last);
  const Tensor rows = reshape(moved, {s.g.size(), -1});
  const Tensor before = shifted(cumulative_prod(rows, 1), 1, -1, 1);
  const Tensor after = shifted(flip(cumulative_prod(flip(rows, 1), 1), 1), 1, 1, 1);
  return moveaxis(reshape(before * after, moved.shape()), last, axes) * kept(s, s.g);
}

constexpr NamedRule kStructuralRules[] = {
    {"reshape", unreshaped},
    {"expand_dims", unreshaped},
    {"squeeze", unreshaped},
    {"permute_dims", unpermuted},
    {"matrix_transpose", [](const Site& s) { return matrix_transpose(s.g); }},
    {"broadcast_to", [](const Site& s) { return s.g; }},
    {"flip", [](const Site& s) { return call("flip", {s.g}, s.node.attributes); }},
    {"index", unindexed},
    {"window", unwindowed},
    {"concat", unconcatenated},
    {"take", untaken},
    {"scatter", unscattered},
    {"scatter_add", [](const Site& s) { return s.at == 0 ? s.g : under_scatter(s, s.g); }},
    {"assign", unassigned},
    {"cumulative_sum", uncumulated_sum},
    {"cumulative_prod", uncumulated_product},
    {"sort", unsorted},
    {"matmul", unmultiplied},
    {"sum", unsummed},
    {"mean", unaveraged},
    {"prod", unproduct},
    {"min", unchosen},
    {"max", unchosen},
};

}  // namespace

std::span<const NamedRule> structural_gradients() { return kStructuralRules; }

}  // namespace opchain::detail
