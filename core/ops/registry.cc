#include "core/ops/registry.h"

#include <algorithm>
#include <array>
#include <bit>

#include "core/limits.h"
#include "core/ops/promotion.h"
#include "core/ops/rules.h"

namespace opchain {
namespace {

using enum OpKind;
using enum Typing;

// Its code is the emitter of the same name in daemon/compiler/emitters.cc.
constexpr OpDef pointwise(std::string_view name, std::uint8_t arity, Typing typing) {
  return {name, kPointwise, arity, rules::pointwise, typing};
}

constexpr OpDef view(std::string_view name, rules::Rule* rule, rules::View* strides) {
  return {.name = name, .kind = kView, .rule = rule, .view = strides};
}

constexpr auto kOps = std::to_array<OpDef>({
    {"full", kCreate, 0, rules::full},
    {"arange", kCreate, 0, rules::arange},
    {"linspace", kCreate, 0, rules::linspace},
    {"eye", kCreate, 0, rules::eye},

    pointwise("add", 2, kPromote),
    pointwise("subtract", 2, kNoBool),
    pointwise("multiply", 2, kPromote),
    pointwise("divide", 2, kDivide),
    pointwise("floor_divide", 2, kBoolAsInt8),
    pointwise("remainder", 2, kBoolAsInt8),
    pointwise("negative", 1, kNoBool),
    pointwise("abs", 1, kPromote),
    pointwise("square", 1, kBoolAsInt8),
    pointwise("maximum", 2, kPromote),
    pointwise("minimum", 2, kPromote),
    pointwise("clip", 3, kClip),
    pointwise("equal", 2, kCompare),
    pointwise("not_equal", 2, kCompare),
    pointwise("less", 2, kCompare),
    pointwise("less_equal", 2, kCompare),
    pointwise("greater", 2, kCompare),
    pointwise("greater_equal", 2, kCompare),
    pointwise("logical_and", 2, kLogical),
    pointwise("logical_or", 2, kLogical),
    pointwise("logical_not", 1, kLogical),
    pointwise("where", 3, kSelect),
    pointwise("exp", 1, kFloating),
    pointwise("log", 1, kFloating),
    pointwise("sqrt", 1, kFloating),
    pointwise("tanh", 1, kFloating),
    pointwise("astype", 1, kCast),
    pointwise("copy", 1, kPromote),

    view("reshape", rules::reshape, rules::reshaped),
    view("permute_dims", rules::permute_dims, rules::permuted),
    view("matrix_transpose", rules::matrix_transpose, rules::transposed),
    view("broadcast_to", rules::broadcast_to, rules::broadcasted),
    view("expand_dims", rules::expand_dims, rules::reshaped),
    view("squeeze", rules::squeeze, rules::reshaped),
    view("flip", rules::flip, rules::flipped),
    view("index", rules::index, rules::indexed),

    {"concat", kConcat, OpDef::kVariadic, rules::concat},
    {"take", kGather, 2, rules::take},
    {"matmul", kMatmul, 2, rules::matmul},

    {"sum", kReduce, 1, rules::sum},
    {"mean", kReduce, 1, rules::mean},
    {"min", kReduce, 1, rules::extreme},
    {"max", kReduce, 1, rules::extreme},
    {"argmin", kReduce, 1, rules::arg_extreme},
    {"argmax", kReduce, 1, rules::arg_extreme},
});

// The worker looks up every op by name, so the compiler builds an open-addressed table for it.
constexpr std::size_t kSlots = std::bit_ceil(4 * kOps.size());

constexpr std::size_t first_slot(std::string_view name) {
  std::size_t hash = name.size();
  for (const char letter : {name.front(), name[name.size() / 2], name.back()}) {
    hash = (hash * 31) + static_cast<unsigned char>(letter);
  }
  return hash % kSlots;
}

constexpr auto kByName = [] {
  std::array<const OpDef*, kSlots> slots{};
  std::array<bool, kSlots> taken{};
  for (const OpDef& op : kOps) {
    std::size_t slot = first_slot(op.name);
    while (taken[slot]) slot = (slot + 1) % kSlots;
    slots[slot] = &op;
    taken[slot] = true;
  }
  return slots;
}();

Status infer_other(const OpDef& op, const Attributes& attributes, InputSpecs inputs,
                   Inferred& result) {
  if (std::ranges::count(inputs, nullptr) > 0) return invalid("takes tensors, not scalars");
  OPCHAIN_RETURN_IF_FAILED(op.rule(op, attributes, inputs, result));
  return validate(result.output);
}

}  // namespace

const OpDef* find_op(std::string_view name) {
  if (name.empty()) return nullptr;
  std::size_t slot = first_slot(name);
  while (kByName[slot] != nullptr && kByName[slot]->name != name) slot = (slot + 1) % kSlots;
  return kByName[slot];
}

std::span<const OpDef> all_ops() { return kOps; }

Status infer(const OpDef& op, const Attributes& attributes, InputSpecs inputs, Inferred& result) {
  if (op.arity == OpDef::kVariadic) {
    if (inputs.empty() || inputs.size() > Limits::kMaxOperands) {
      return invalid("takes 1 to {} inputs, not {}", Limits::kMaxOperands, inputs.size());
    }
  } else if (inputs.size() != op.arity) {
    return invalid("takes {} input{}, not {}", op.arity, op.arity == 1 ? "" : "s", inputs.size());
  }
  if (const auto dtype = attributes.dtype;
      dtype && (dtype < DType::kBool || dtype > DType::kFloat64)) {
    return invalid("{} is not a dtype", static_cast<int>(*dtype));
  }
  if (op.kind == kPointwise) return rules::pointwise(op, attributes, inputs, result);
  return infer_other(op, attributes, inputs, result);
}

std::string describe_call(std::string_view name, const Attributes& attributes, InputSpecs inputs) {
  constexpr std::size_t kMaxShown = 6;
  // An op without inputs is described by its scalars.
  const std::size_t count = inputs.empty() ? attributes.scalars.size() : inputs.size();
  std::string operands;
  std::size_t scalar = 0;
  for (std::size_t i = 0; i < std::min(count, kMaxShown); ++i) {
    if (i > 0) operands += ", ";
    if (i < inputs.size() && inputs[i] != nullptr) {
      operands += to_string(*inputs[i]);
    } else {
      operands +=
          scalar < attributes.scalars.size() ? to_string(attributes.scalars[scalar++]) : "?";
    }
  }
  if (count > kMaxShown) operands += fmt::format(", and {} more", count - kMaxShown);
  return fmt::format("{}({})", name, operands);
}

std::optional<TensorView> make_view(const OpDef& op, const Attributes& attributes,
                                    const TensorView& input, const TensorSpec& output) {
  if (output.size() == 0) return dense_view(output, input.data);
  TensorView view{output, {}, input.data};
  if (!op.view(attributes, input, view)) return std::nullopt;
  return view;
}

}  // namespace opchain
