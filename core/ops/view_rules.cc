// Ops that change only how memory is addressed: each one's shape, and its strides.
#include <algorithm>
#include <utility>

#include "core/ops/axes.h"
#include "core/ops/indexing.h"
#include "core/ops/rules.h"

namespace opchain::rules {
namespace {

Status view_of(const TensorSpec& input, Dims shape, Inferred& result) {
  result = {{input.dtype, std::move(shape)}, input.dtype};
  return {};
}

// `axes` is a valid permutation.
Dims permute(const Dims& values, const Dims& axes) {
  Dims result;
  for (const std::int64_t axis : axes) result.push_back(values[*resolve_axis(axis, axes.size())]);
  return result;
}

Dims swap_last_two(Dims values) {
  std::swap(values[values.size() - 2], values.back());
  return values;
}

void advance(TensorView& view, std::int64_t elements) {
  view.data += elements * static_cast<std::int64_t>(item_size(view.dtype));
}

}  // namespace

Status reshape(const OpDef&, const Attributes& attributes, InputSpecs inputs, Inferred& result) {
  TensorSpec spec{inputs[0]->dtype, attributes.shape};
  if (std::ranges::count(spec.shape, -1) > 1) return invalid("a shape has at most one -1");
  const auto unknown = std::ranges::find(spec.shape, -1);
  const bool has_unknown = unknown != spec.shape.end();
  if (has_unknown) *unknown = 1;
  OPCHAIN_RETURN_IF_FAILED(validate(spec));
  const std::int64_t size = inputs[0]->size();
  const std::int64_t known = spec.size();
  if (has_unknown ? known == 0 || size % known != 0 : known != size) {
    return invalid("{} elements don't make shape {}", size, to_string(attributes.shape));
  }
  if (has_unknown) *unknown = size / known;
  return view_of(spec, spec.shape, result);
}

// From the last axis to the first, cuts the new axes out of runs of evenly spaced elements. It
// serves expand_dims and squeeze too, for which it can't fail.
bool reshaped(const Attributes&, const TensorView& input, TensorView& output) {
  output.strides.resize(output.shape.size());
  std::size_t unread = input.shape.size();
  std::int64_t run = 1;
  std::int64_t stride = 1;
  for (std::size_t axis = output.shape.size(); axis-- > 0;) {
    while (run % output.shape[axis] != 0) {
      if (input.shape[--unread] == 1) continue;
      if (run == 1) stride = input.strides[unread];
      if (input.strides[unread] != stride * run) return false;
      run *= input.shape[unread];
    }
    output.strides[axis] = stride;
    stride *= output.shape[axis];
    run /= output.shape[axis];
  }
  return true;
}

Status permute_dims(const OpDef&, const Attributes& attributes, InputSpecs inputs,
                    Inferred& result) {
  const Dims& shape = inputs[0]->shape;
  if (!attributes.axes || attributes.axes->size() != shape.size()) {
    return invalid("needs each of the {} axes once", shape.size());
  }
  OPCHAIN_RETURN_IF_FAILED(resolve_axes(attributes.axes, shape.size()).status());
  return view_of(*inputs[0], permute(shape, *attributes.axes), result);
}

bool permuted(const Attributes& attributes, const TensorView& input, TensorView& output) {
  output.strides = permute(input.strides, *attributes.axes);
  return true;
}

Status matrix_transpose(const OpDef&, const Attributes&, InputSpecs inputs, Inferred& result) {
  if (inputs[0]->shape.size() < 2) return invalid("needs at least two dimensions");
  return view_of(*inputs[0], swap_last_two(inputs[0]->shape), result);
}

bool transposed(const Attributes&, const TensorView& input, TensorView& output) {
  output.strides = swap_last_two(input.strides);
  return true;
}

Status broadcast_to(const OpDef&, const Attributes& attributes, InputSpecs inputs,
                    Inferred& result) {
  OPCHAIN_RETURN_IF_FAILED(validate({inputs[0]->dtype, attributes.shape}));
  Dims shape = inputs[0]->shape;
  OPCHAIN_RETURN_IF_FAILED(broadcast(shape, attributes.shape));
  if (shape != attributes.shape) {
    return invalid("can't shrink to shape {}", to_string(attributes.shape));
  }
  return view_of(*inputs[0], std::move(shape), result);
}

bool broadcasted(const Attributes&, const TensorView& input, TensorView& output) {
  output = broadcast_view(input, output.shape);
  return true;
}

Status expand_dims(const OpDef&, const Attributes& attributes, InputSpecs inputs,
                   Inferred& result) {
  Dims shape = inputs[0]->shape;
  const Result<std::size_t> axis = resolve_only_axis(attributes.axes, shape.size() + 1);
  if (!axis.ok()) return axis.status();
  shape.insert(shape.begin() + *axis, 1);
  return view_of(*inputs[0], std::move(shape), result);
}

Status squeeze(const OpDef&, const Attributes& attributes, InputSpecs inputs, Inferred& result) {
  const Dims& from = inputs[0]->shape;
  if (!attributes.axes) return invalid("needs axes");
  const Result<AxisSet> axes = resolve_axes(attributes.axes, from.size());
  if (!axes.ok()) return axes.status();
  Dims shape;
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (!axes->test(axis)) {
      shape.push_back(from[axis]);
    } else if (from[axis] != 1) {
      return invalid("axis {} has size {}, not 1", axis, from[axis]);
    }
  }
  return view_of(*inputs[0], std::move(shape), result);
}

Status flip(const OpDef&, const Attributes& attributes, InputSpecs inputs, Inferred& result) {
  OPCHAIN_RETURN_IF_FAILED(resolve_axes(attributes.axes, inputs[0]->shape.size()).status());
  return view_of(*inputs[0], inputs[0]->shape, result);
}

bool flipped(const Attributes& attributes, const TensorView& input, TensorView& output) {
  const AxisSet axes = *resolve_axes(attributes.axes, input.shape.size());
  output.strides = input.strides;
  for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
    if (!axes[axis]) continue;
    advance(output, (input.shape[axis] - 1) * input.strides[axis]);
    output.strides[axis] = -input.strides[axis];
  }
  return true;
}

Status index(const OpDef&, const Attributes& attributes, InputSpecs inputs, Inferred& result) {
  const Dims& shape = inputs[0]->shape;
  Result<Selection> selection = select(shape, Dims(shape.size(), 0), attributes.index);
  if (!selection.ok()) return selection.status();
  return view_of(*inputs[0], std::move(selection->shape), result);
}

Status window(const OpDef&, const Attributes& attributes, InputSpecs inputs, Inferred& result) {
  const Dims& shape = attributes.shape;
  OPCHAIN_RETURN_IF_FAILED(validate({inputs[0]->dtype, shape}));
  if (attributes.strides.size() != shape.size()) {
    return invalid("has {} strides for {} dimensions", attributes.strides.size(), shape.size());
  }
  if (std::ranges::contains(shape, 0)) return view_of(*inputs[0], shape, result);

  // No sum of products overflows this: the extents' own product is at most 2^60.
  __extension__ __int128 lowest = attributes.offset, highest = attributes.offset;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const decltype(lowest) stride = attributes.strides[axis];
    (stride < 0 ? lowest : highest) += stride * (shape[axis] - 1);
  }
  if (lowest < 0 || highest >= inputs[0]->size()) {
    return invalid(Cause::kIndex, "shape {} with strides {} at offset {} leaves the {} elements",
                   to_string(shape), to_string(attributes.strides), attributes.offset,
                   inputs[0]->size());
  }
  return view_of(*inputs[0], shape, result);
}

bool windowed(const Attributes& attributes, const TensorView& input, TensorView& output) {
  if (!input.dense()) return false;
  output.strides = attributes.strides;
  // A stride that is never taken may be large enough to overflow.
  for (std::size_t axis = 0; axis < output.shape.size(); ++axis) {
    if (output.shape[axis] == 1) output.strides[axis] = 0;
  }
  advance(output, attributes.offset);
  return true;
}

bool indexed(const Attributes& attributes, const TensorView& input, TensorView& output) {
  Result<Selection> selection = select(input.shape, input.strides, attributes.index);
  output.strides = std::move(selection->strides);
  advance(output, selection->offset);
  return true;
}

}  // namespace opchain::rules
