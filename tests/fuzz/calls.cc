#include "tests/fuzz/calls.h"

#include <algorithm>
#include <numeric>

#include "core/ops/indexing.h"

namespace opchain::fuzz {
namespace {

// A larger tensor seldom gets used, as the time would be better spent on more inputs.
constexpr std::int64_t kUsualElements = 1 << 18;

// Each pointwise op costs a compilation for each dtype and layout, so a few are favoured.
const OpDef& choose_op(Choices& choices) {
  static const std::vector<const OpDef*> others = [] {
    std::vector<const OpDef*> ops;
    for (const OpDef& op : all_ops()) {
      if (op.kind != OpKind::kPointwise) ops.push_back(&op);
    }
    return ops;
  }();
  const std::span<const OpDef> ops = all_ops();
  if (choices.one_in(8)) return choices.among(ops);
  if (choices.flip()) return *choices.among(others);
  return *find_op(choices.pick({"add", "multiply", "less", "where", "astype", "floor_divide"}));
}

// A shape that broadcasts to this one.
Dims narrowed(Dims shape, Choices& choices) {
  if (!choices.one_in(4)) return shape;
  shape.erase(shape.begin(), shape.begin() + choices.below(shape.size() + 1));
  if (!shape.empty() && choices.flip()) choices.among(shape) = 1;
  return shape;
}

}  // namespace

Ids ids_of(const Values& values) {
  Ids ids;
  for (const Value& value : values) ids.push_back(value.id);
  return ids;
}

std::vector<TensorSpec> specs_of(const Values& values) {
  std::vector<TensorSpec> specs;
  for (const Value& value : values) specs.push_back(value.spec);
  return specs;
}

Values Calls::add(std::string_view name, const Values& inputs, const Attributes& attributes,
                  const std::vector<TensorSpec>& outputs) {
  std::uint64_t id = write(name, ids_of(inputs), attributes, outputs.size());
  Values made;
  for (const TensorSpec& spec : outputs) {
    made.push_back({id++, spec});
    if (spec.size() <= kUsualElements || choices_.one_in(8)) values_.push_back(made.back());
  }
  return made;
}

std::optional<Value> Calls::call(std::string_view name, const Values& inputs,
                                 const Attributes& attributes) {
  std::vector<const TensorSpec*> specs;
  for (const Value& input : inputs) specs.push_back(input.id == 0 ? nullptr : &input.spec);
  Inferred inferred;
  const OpDef& op = *find_op(name);
  const bool right = infer(op, attributes, specs, inferred).ok();
  // The length of its result isn't known, which a graph can't have.
  if (right && op.kind != OpKind::kPositions) {
    return add(name, inputs, attributes, {inferred.output})[0];
  }
  if (risks_fault()) add(name, inputs, attributes, {TensorSpec()});
  return std::nullopt;
}

Value Calls::any() {
  if (values_.empty() || choices_.one_in(8)) return with_spec(choices_.spec());
  return choices_.flip() ? choices_.among(values_) : values_.back();
}

Values Calls::several(std::size_t most) {
  Values values(1 + choices_.below(most));
  for (Value& value : values) value = any();
  return values;
}

Value Calls::with_spec(const TensorSpec& spec) {
  if (!validate(spec).ok()) return make({spec.dtype, {}});
  for (auto value = values_.rbegin(); value != values_.rend(); ++value) {
    if (value->spec == spec && !choices_.one_in(3)) return *value;
  }
  return make(spec);
}

// Constant, broadcast, row-major or column-major. The elements are small enough to be indices.
Value Calls::make(const TensorSpec& spec) {
  const std::uint64_t layout = choices_.below(4);
  const Scalar last =
      spec.dtype == DType::kBool ? choices_.flip() : Scalar(choices_.pick({1, 0, 2}));
  if (layout == 0) return *call("full", {}, {spec.dtype, spec.shape, {}, false, {last}});
  if (layout == 1) {
    const Value one = *call("full", {}, {.dtype = spec.dtype, .scalars = {last}});
    return *call("broadcast_to", {one}, {.shape = spec.shape});
  }
  const Value line = *call("linspace", {}, {spec.dtype, {spec.size()}, {}, false, {0, last}});
  if (layout == 2) return *call("reshape", {line}, {.shape = spec.shape});
  Dims reversal(spec.shape.size());
  std::iota(reversal.rbegin(), reversal.rend(), 0);
  const Value rows = *call("reshape", {line}, {.shape = {spec.shape.rbegin(), spec.shape.rend()}});
  return *call("permute_dims", {rows}, {.axes = reversal});
}

// Distinct ones, usually.
Dims Calls::axes(const Dims& shape, std::size_t most) {
  Dims axes(shape.size());
  std::iota(axes.begin(), axes.end(), choices_.flip() ? -std::ssize(shape) : 0);
  axes.resize(std::max(axes.size(), most));
  for (std::size_t n = 0; n < most; ++n) {
    std::swap(axes[n], axes[n + choices_.below(axes.size() - n)]);
  }
  axes.resize(most);
  if (most > 0 && choices_.one_in(32)) choices_.among(axes) = choices_.edge();
  return axes;
}

Attributes Calls::window(const TensorSpec& spec) {
  Result<Selection> part =
      select(spec.shape, dense_strides(spec.shape), choices_.index(spec.shape));
  if (!part.ok()) return {};
  Attributes window{.shape = part->shape, .strides = part->strides, .offset = part->offset};
  if (!window.strides.empty() && choices_.one_in(4)) {
    choices_.among(window.strides) = choices_.flip() ? choices_.edge() : choices_.around(-1, 1);
  }
  return window;
}

void Calls::call_any() {
  const OpDef& op = choose_op(choices_);
  switch (op.kind) {
    case OpKind::kCreate:
      return call_creation(op);
    case OpKind::kPointwise:
      return call_pointwise(op);
    case OpKind::kView:
      return call_view(op, any());
    case OpKind::kGather:
    case OpKind::kScatter:
      return call_indexing(op, any());
    default:
      return call_other(op, any());
  }
}

void Calls::call_creation(const OpDef& op) {
  Attributes attributes{.shape = choices_.shape()};
  if (choices_.flip()) attributes.dtype = choices_.dtype();
  if (op.name == "linspace" || op.name == "eye")
    attributes.shape.resize(op.name == "eye" ? 2 : 1, 3);
  const std::size_t scalars = op.name == "arange" ? 3 : op.name == "linspace" ? 2 : 1;
  while (attributes.scalars.size() < scalars) attributes.scalars.push_back(choices_.scalar());
  call(op.name, {}, attributes);
}

void Calls::call_pointwise(const OpDef& op) {
  const Value x = any();
  Values inputs{x};
  Attributes attributes;
  if (op.typing == Typing::kCast) attributes.dtype = choices_.dtype();
  while (inputs.size() < op.arity) {
    const DType dtype = choices_.one_in(4) ? choices_.dtype() : x.spec.dtype;
    const bool is_scalar = choices_.one_in(3);
    if (is_scalar) attributes.scalars.push_back(choices_.scalar());
    inputs.push_back(is_scalar ? Value() : with_spec({dtype, narrowed(x.spec.shape, choices_)}));
  }
  if (choices_.one_in(4)) std::ranges::reverse(inputs);
  call(op.name, inputs, attributes);
}

void Calls::call_view(const OpDef& op, const Value& x) {
  const Dims& shape = x.spec.shape;
  Attributes attributes;
  if (op.name == "window") {
    attributes = window(x.spec);
  } else if (op.name == "index") {
    attributes.index = choices_.index(shape);
  } else if (op.name == "reshape") {
    attributes.shape = {shape.rbegin(), shape.rend() - choices_.below(shape.size() + 1)};
    attributes.shape.push_back(-1);
  } else if (op.name == "broadcast_to") {
    attributes.shape = shape;
    attributes.shape.insert(attributes.shape.begin(), choices_.around(1, 4));
  } else {
    attributes.axes = axes(shape, op.name == "permute_dims" ? shape.size() : 1);
  }
  call(op.name, {x}, attributes);
}

void Calls::call_indexing(const OpDef& op, const Value& x) {
  const bool scatters = op.kind == OpKind::kScatter;
  Attributes attributes = scatters && choices_.one_in(4) ? window(x.spec) : Attributes();
  Dims taken = attributes.shape.empty() ? x.spec.shape : attributes.shape;
  if (taken.empty()) return;
  const std::size_t axis = choices_.below(taken.size());
  const std::size_t count = 1 + choices_.below(taken.size() - axis);
  attributes.axes = {static_cast<std::int64_t>(axis)};

  const Dims common = choices_.shape();
  taken.insert(taken.erase(taken.begin() + axis, taken.begin() + axis + count), common.begin(),
               common.end());
  Values inputs{x};
  if (scatters) inputs.push_back(with_spec({x.spec.dtype, narrowed(taken, choices_)}));
  for (std::size_t n = 0; n < count; ++n) {
    const DType dtype = choices_.one_in(4) ? choices_.dtype() : DType::kInt64;
    inputs.push_back(with_spec({dtype, n == 0 ? common : narrowed(common, choices_)}));
  }
  call(op.name, inputs, attributes);
}

void Calls::call_other(const OpDef& op, const Value& x) {
  const auto& [dtype, shape] = x.spec;
  Values inputs{x};
  Attributes attributes{.axes = axes(shape, 1), .keepdims = choices_.flip()};
  attributes.descending = attributes.right = attributes.keepdims;
  if (op.kind == OpKind::kReduce) {
    if (choices_.flip()) attributes.axes = axes(shape, choices_.below(shape.size() + 1));
    if (choices_.one_in(4)) attributes.axes.reset();
    if (choices_.one_in(8)) attributes.dtype = choices_.dtype();
  } else if (op.kind == OpKind::kConcat) {
    for (std::uint64_t more = choices_.below(4); more > 0; --more) {
      inputs.push_back(with_spec({choices_.one_in(4) ? choices_.dtype() : dtype, shape}));
    }
  } else if (op.kind == OpKind::kMatmul && !shape.empty()) {
    Dims right = narrowed({shape.begin(), shape.end() - std::min<int>(shape.size(), 2)}, choices_);
    right.push_back(shape.back());
    if (!choices_.one_in(4)) right.push_back(choices_.pick({3, 1, 0, 17, 70}));
    inputs.push_back(with_spec({choices_.one_in(4) ? choices_.dtype() : dtype, right}));
  } else if (op.kind == OpKind::kSearch) {
    inputs = {with_spec({dtype, {choices_.around(0, 40)}}), x};
  } else if (op.kind == OpKind::kAssign) {
    attributes = window(x.spec);
    inputs.push_back(with_spec({dtype, narrowed(attributes.shape, choices_)}));
  }
  call(op.name, inputs, attributes);
}

}  // namespace opchain::fuzz
