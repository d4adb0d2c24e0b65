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
constexpr OpDef pointwise(std::string_view name, std::uint8_t arity, Typing typing,
                          std::string_view summary, Status (*integer_fault)() = nullptr) {
  return {name, kPointwise, arity, rules::pointwise, typing, summary, integer_fault};
}

constexpr OpDef math(std::string_view name, std::uint8_t arity, std::string_view summary) {
  return pointwise(name, arity, kFloating, summary);
}

Status division_by_zero() {
  return failure(ErrorCode::kFailed, Cause::kDivisionByZero, "integer division by zero");
}

Status negative_power() {
  return failure(ErrorCode::kFailed, "an integer can't be raised to a negative power");
}

Status out_of_range() {
  return failure(ErrorCode::kFailed, Cause::kOverflow,
                 "a number is out of range for an integer dtype");
}

constexpr OpDef view(std::string_view name, rules::Rule* rule, rules::View* strides) {
  return {.name = name, .kind = kView, .rule = rule, .view = strides};
}

constexpr auto kOps = std::to_array<OpDef>({
    {"full", kCreate, 0, rules::full},
    {"arange", kCreate, 0, rules::arange},
    {"linspace", kCreate, 0, rules::linspace},
    {"eye", kCreate, 0, rules::eye},

    pointwise("add", 2, kPromote, "The sum"),
    pointwise("subtract", 2, kNoBool, "The difference"),
    pointwise("multiply", 2, kPromote, "The product"),
    pointwise("divide", 2, kDivide, "The true quotient"),
    pointwise("floor_divide", 2, kBoolAsInt8, "The quotient, rounded down", division_by_zero),
    pointwise("remainder", 2, kBoolAsInt8, "The remainder, with the divisor's sign",
              division_by_zero),
    pointwise("pow", 2, kBoolAsInt8, "The first to the power of the second", negative_power),
    pointwise("negative", 1, kNoBool, "The negation"),
    pointwise("sign", 1, kNoBool, "-1, 0, 1 or NaN"),
    pointwise("abs", 1, kPromote, "The absolute value"),
    pointwise("ceil", 1, kPromote, "Rounds up"),
    pointwise("floor", 1, kPromote, "Rounds down"),
    pointwise("round", 1, kPromote, "Rounds to the nearest integer, ties to even"),
    pointwise("trunc", 1, kPromote, "Rounds towards zero"),
    pointwise("relu", 1, kPromote, "maximum(x, 0)"),
    pointwise("square", 1, kBoolAsInt8, "x * x"),
    pointwise("maximum", 2, kPromote, "The greater, or NaN"),
    pointwise("minimum", 2, kPromote, "The lesser, or NaN"),
    pointwise("clip", 3, kClip, "minimum(maximum(x, min), max)"),
    pointwise("equal", 2, kCompare, "x1 == x2"),
    pointwise("not_equal", 2, kCompare, "x1 != x2"),
    pointwise("less", 2, kCompare, "x1 < x2"),
    pointwise("less_equal", 2, kCompare, "x1 <= x2"),
    pointwise("greater", 2, kCompare, "x1 > x2"),
    pointwise("greater_equal", 2, kCompare, "x1 >= x2"),
    pointwise("logical_and", 2, kLogical, "Whether both are nonzero"),
    pointwise("logical_or", 2, kLogical, "Whether either is nonzero"),
    pointwise("logical_xor", 2, kLogical, "Whether just one is nonzero"),
    pointwise("logical_not", 1, kLogical, "Whether it is zero"),
    pointwise("bitwise_and", 2, kBitwise, "x1 & x2"),
    pointwise("bitwise_or", 2, kBitwise, "x1 | x2"),
    pointwise("bitwise_xor", 2, kBitwise, "x1 ^ x2"),
    pointwise("bitwise_invert", 1, kBitwise, "~x"),
    pointwise("bitwise_left_shift", 2, kShift, "x1 << x2"),
    pointwise("bitwise_right_shift", 2, kShift, "x1 >> x2, keeping the sign"),
    pointwise("isfinite", 1, kClassify, "Whether it is neither infinite nor NaN"),
    pointwise("isinf", 1, kClassify, "Whether it is infinite"),
    pointwise("isnan", 1, kClassify, "Whether it is NaN"),
    pointwise("signbit", 1, kClassify, "Whether its sign bit is set"),
    pointwise("where", 3, kSelect, "x1 where the condition holds, else x2"),
    math("sqrt", 1, "The square root"),
    math("rsqrt", 1, "1 / sqrt(x)"),
    math("exp", 1, "e to the power of x"),
    math("expm1", 1, "exp(x) - 1, accurate near 0"),
    math("log", 1, "The natural logarithm"),
    math("log1p", 1, "log(1 + x), accurate near 0"),
    math("log2", 1, "The logarithm to base 2"),
    math("log10", 1, "The logarithm to base 10"),
    math("sin", 1, "The sine"),
    math("cos", 1, "The cosine"),
    math("tan", 1, "The tangent"),
    math("asin", 1, "The inverse sine"),
    math("acos", 1, "The inverse cosine"),
    math("atan", 1, "The inverse tangent"),
    math("sinh", 1, "The hyperbolic sine"),
    math("cosh", 1, "The hyperbolic cosine"),
    math("tanh", 1, "The hyperbolic tangent"),
    math("asinh", 1, "The inverse hyperbolic sine"),
    math("acosh", 1, "The inverse hyperbolic cosine"),
    math("atanh", 1, "The inverse hyperbolic tangent"),
    math("erf", 1, "The error function"),
    math("sigmoid", 1, "1 / (1 + exp(-x))"),
    math("silu", 1, "x * sigmoid(x)"),
    math("gelu", 1, "x times the normal distribution function of x"),
    math("gelu_tanh", 1, "gelu, by its tanh approximation"),
    math("atan2", 2, "The angle of the point (x2, x1)"),
    math("hypot", 2, "sqrt(x1 * x1 + x2 * x2), without overflow"),
    math("logaddexp", 2, "log(exp(x1) + exp(x2)), without overflow"),
    math("copysign", 2, "x1 with the sign of x2"),
    math("nextafter", 2, "The float after x1, towards x2"),
    pointwise("threefry", 2, kRandom, "The Threefry-2x32-20 block of key x1 and counter x2"),
    pointwise("bounded", 3, kShift, "x1, which must be from x2 to x3", out_of_range),
    pointwise("astype", 1, kCast, "Converts to another dtype"),
    pointwise("copy", 1, kPromote, "A row-major copy"),

    view("reshape", rules::reshape, rules::reshaped),
    view("permute_dims", rules::permute_dims, rules::permuted),
    view("matrix_transpose", rules::matrix_transpose, rules::transposed),
    view("broadcast_to", rules::broadcast_to, rules::broadcasted),
    view("expand_dims", rules::expand_dims, rules::reshaped),
    view("squeeze", rules::squeeze, rules::reshaped),
    view("flip", rules::flip, rules::flipped),
    view("index", rules::index, rules::indexed),
    view("window", rules::window, rules::windowed),

    {"concat", kConcat, OpDef::kVariadic, rules::concat},
    {"take", kGather, OpDef::kVariadic, rules::take},
    {"scatter", kScatter, OpDef::kVariadic, rules::scatter},
    {"scatter_add", kScatter, OpDef::kVariadic, rules::scatter},
    {"assign", kAssign, 2, rules::assign},
    {"positions", kPositions, 1, rules::positions},
    {"cumulative_sum", kScan, 1, rules::scan},
    {"cumulative_prod", kScan, 1, rules::scan},
    {"sort", kSort, 1, rules::sort},
    {"argsort", kSort, 1, rules::argsort},
    {"searchsorted", kSearch, 2, rules::searchsorted},
    {"matmul", kMatmul, 2, rules::matmul},

    {"sum", kReduce, 1, rules::sum},
    {"prod", kReduce, 1, rules::sum},
    {"mean", kReduce, 1, rules::mean},
    {"all", kReduce, 1, rules::truth},
    {"any", kReduce, 1, rules::truth},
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
  if (std::ranges::contains(inputs, nullptr)) return invalid("takes tensors, not scalars");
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
