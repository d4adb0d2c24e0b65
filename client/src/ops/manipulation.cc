#include "opchain/manipulation.h"

#include <algorithm>

#include "client/src/ops/compose.h"
#include "core/ops/axes.h"

namespace opchain {

using namespace detail;

namespace {

// An absurd size is refused by the op that would have it.
std::int64_t saturated_product(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

Tensor rolled(const Tensor& x, std::int64_t shift, std::size_t axis) {
  const std::int64_t extent = spec_of(x).shape[axis];
  if (extent == 0 || shift % extent == 0) return x;
  const std::int64_t cut = -(shift % extent);
  return concat({sliced(x, axis, Slice{.start = cut}), sliced(x, axis, Slice{.stop = cut})}, axis);
}

// Nothing unless they are known to have one, without asking a worker.
std::optional<Shape> common_shape(const std::vector<Tensor>& tensors) {
  for (const Tensor& x : tensors) {
    const TensorSpec* const spec = Access::state(x)->known_spec();
    if (spec == nullptr || spec->shape != spec_of(tensors[0]).shape) return std::nullopt;
  }
  return tensors.empty() ? std::nullopt : std::optional(tensors[0].shape());
}

// The source of each position along a padded axis, given its distance from the first real one.
Tensor pad_sources(const Tensor& distance, std::int64_t extent, PadMode mode) {
  if (mode == PadMode::kEdge || extent == 1) return clip(distance, 0, extent - 1);
  if (mode == PadMode::kWrap) return distance % extent;
  const std::int64_t mirror = mode == PadMode::kReflect ? (2 * extent) - 2 : (2 * extent) - 1;
  const Tensor phase = distance % (mode == PadMode::kReflect ? mirror : mirror + 1);
  return minimum(phase, mirror - phase);
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  return call("reshape", {x}, {.shape = dims(shape)});
}
Tensor permute_dims(const Tensor& x, const Shape& axes) {
  return call("permute_dims", {x}, {.axes = dims(axes)});
}
Tensor matrix_transpose(const Tensor& x) { return call("matrix_transpose", {x}); }
Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  return call("broadcast_to", {x}, {.shape = dims(shape)});
}
Tensor expand_dims(const Tensor& x, std::int64_t axis) {
  return call("expand_dims", {x}, {.axes = Dims{axis}});
}
Tensor squeeze(const Tensor& x, const Axes& axes) {
  return call("squeeze", {x}, {.axes = dims(axes)});
}
Tensor flip(const Tensor& x, const Axes& axes) { return call("flip", {x}, {.axes = dims(axes)}); }

Tensor moveaxis(const Tensor& x, const Axes& source, const Axes& destination) {
  const Shape order = moveaxis_order(x, source, destination);
  return std::ranges::is_sorted(order) ? x : permute_dims(x, order);
}

std::vector<Tensor> broadcast_arrays(const std::vector<Tensor>& tensors) {
  Dims shape;
  for (const Tensor& x : tensors) check("broadcast_arrays", x, broadcast(shape, spec_of(x).shape));
  std::vector<Tensor> results;
  results.reserve(tensors.size());
  for (const Tensor& x : tensors) results.push_back(broadcast_to(x, {shape.begin(), shape.end()}));
  return results;
}

std::vector<Tensor> unstack(const Tensor& x, std::int64_t axis) {
  const std::size_t along = checked_axis("unstack", x, axis);
  std::vector<Tensor> parts;
  while (std::ssize(parts) < spec_of(x).shape[along]) {
    parts.push_back(sliced(x, along, std::ssize(parts)));
  }
  return parts;
}

Tensor concat(const std::vector<Tensor>& tensors, std::optional<std::int64_t> axis) {
  if (!axis) {
    std::vector<Tensor> vectors(tensors.size());
    std::ranges::transform(tensors, vectors.begin(), flattened);
    return concat(vectors, 0);
  }
  const Attributes attributes{.axes = dims(axis)};
  return apply("concat", std::vector<Operand>(tensors.begin(), tensors.end()), &attributes);
}

Tensor stack(const std::vector<Tensor>& tensors, std::int64_t axis) {
  // Joining along an axis and then cutting that apart spares a view of each.
  if (std::optional<Shape> shape = common_shape(tensors);
      shape && shape->size() < Limits::kMaxRank) {
    const std::int64_t along = axis < 0 ? axis + std::ssize(*shape) + 1 : axis;
    if (along >= 0 && along < std::ssize(*shape)) {
      shape->insert(shape->begin() + along, std::ssize(tensors));
      return reshape(concat(tensors, along), *shape);
    }
    // Transposing is quicker than writing each of many at a long stride.
    constexpr std::size_t kMany = 16;
    if (along > 0 && along == std::ssize(*shape) && tensors.size() >= kMany) {
      return copy(moveaxis(stack(tensors, 0), 0, -1));
    }
  }
  std::vector<Tensor> layers;
  layers.reserve(tensors.size());
  for (const Tensor& x : tensors) layers.push_back(expand_dims(x, axis));
  return concat(layers, axis);
}

Tensor roll(const Tensor& x, const Shape& shifts, const Axes& axes) {
  if (!axes.values()) return reshape(roll(flattened(x), shifts, 0), x.shape());
  const Shape& along = *axes.values();
  Dims pairs{std::ssize(shifts)};
  if (!broadcast(pairs, Dims{std::ssize(along)}).ok()) {
    check("roll", x, invalid("has {} shifts for {} axes", shifts.size(), along.size()));
  }
  Tensor result = x;
  for (std::size_t n = 0; std::cmp_less(n, pairs[0]); ++n) {
    result =
        rolled(result, shifts[n % shifts.size()], checked_axis("roll", x, along[n % along.size()]));
  }
  return result;
}

Tensor repeat(const Tensor& x, std::int64_t count, std::optional<std::int64_t> axis) {
  if (!axis) return repeat(flattened(x), count, 0);
  const std::size_t along = checked_axis("repeat", x, *axis);
  if (count < 0) check("repeat", x, invalid("the count {} is negative", count));
  Shape shape = x.shape();
  Shape spread = shape;
  spread.insert(spread.begin() + along + 1, count);
  shape[along] = saturated_product(shape[along], count);
  return reshape(broadcast_to(expand_dims(x, along + 1), spread), shape);
}

Tensor repeat(const Tensor& x, const Tensor& counts, std::optional<std::int64_t> axis) {
  if (!axis) return repeat(flattened(x), counts, 0);
  const std::int64_t extent = spec_of(x).shape[checked_axis("repeat", x, *axis)];
  return take(x, call("positions", {broadcast_to(counts, {extent})}), axis);
}

Tensor tile(const Tensor& x, const Shape& counts) {
  Shape shape = x.shape();
  if (counts.size() > shape.size()) shape.insert(shape.begin(), counts.size() - shape.size(), 1);
  // Each count is an axis of its own, in front of the one that it repeats.
  Shape own;
  Shape spread;
  const std::size_t first = shape.size() - counts.size();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t count = axis < first ? 1 : counts[axis - first];
    if (count < 0) check("tile", x, invalid("the count {} is negative", count));
    if (count != 1) own.push_back(1), spread.push_back(count);
    if (shape[axis] != 1) own.push_back(shape[axis]), spread.push_back(shape[axis]);
    shape[axis] = saturated_product(shape[axis], count);
  }
  return reshape(broadcast_to(reshape(x, own), spread), shape);
}

Tensor pad(const Tensor& x, const std::vector<std::pair<std::int64_t, std::int64_t>>& widths,
           PadMode mode, Scalar value) {
  Shape shape = x.shape();
  if (widths.size() != shape.size()) {
    check("pad", x, invalid("has {} widths for {} dimensions", widths.size(), shape.size()));
  }
  Index inside;
  Tensor result = x;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const auto [before, after] = widths[axis];
    const std::int64_t extent = shape[axis];
    if (std::min(before, after) < 0 || std::max(before, after) > Limits::kMaxTensorBytes) {
      check("pad", x, invalid("widths {} and {} are out of range", before, after));
    }
    inside.emplace_back(Slice{before, before + extent});
    shape[axis] += before + after;
    if (mode == PadMode::kConstant || before + after == 0) continue;
    if (extent == 0) check("pad", x, invalid("axis {} has no element to repeat", axis));
    result = take(result, pad_sources(arange(-before, extent + after, 1, x.device()), extent, mode),
                  axis);
  }
  if (mode != PadMode::kConstant) return result;
  return update(full(shape, value, x.dtype(), x.device()), inside, x);
}

}  // namespace opchain
