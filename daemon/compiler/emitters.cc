#include "daemon/compiler/emitters.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/ops/promotion.h"
#include "daemon/compiler/cost.h"
#include "daemon/compiler/formulas.h"

namespace opchain::daemon {
namespace {

using namespace formulas;
using Compare = llvm::CmpInst;
namespace intrinsic = llvm::Intrinsic;

Ir add(Site& x) {
  if (x.dtype() == DType::kBool) return x.b.CreateOr(x[0], x[1]);
  return x.real() ? x.b.CreateFAdd(x[0], x[1]) : x.b.CreateAdd(x[0], x[1]);
}

Ir multiply(Site& x, Ir p, Ir q) { return x.real() ? x.b.CreateFMul(p, q) : x.b.CreateMul(p, q); }

Ir negative(Site& x) {
  if (is_half(x.dtype())) return x.b.CreateXor(x[0], 0x8000);
  return x.real() ? x.b.CreateFNeg(x[0]) : x.b.CreateNeg(x[0]);
}

Ir absolute(Site& x) {
  if (is_half(x.dtype())) return x.b.CreateAnd(x[0], 0x7fff);
  if (x.real()) return x.b.CreateUnaryIntrinsic(intrinsic::fabs, x[0]);
  return x.sign() ? x.b.CreateBinaryIntrinsic(intrinsic::abs, x[0], x.b.getFalse()) : x[0];
}

Ir copy_sign(Site& x) {
  if (is_half(x.dtype())) return x.b.CreateOr(absolute(x), x.b.CreateAnd(x[1], 0x8000));
  return x.b.CreateCopySign(x[0], x[1]);
}

Ir sign(Site& x) {
  VectorBuilder& b = x.b;
  const Ir zero = x.constant(0);
  if (x.sign())
    return b.CreateOr(b.CreateAShr(x[0], x.bits() - 1),
                      b.CreateZExt(b.CreateICmpNE(x[0], zero), zero->getType()));
  if (!x.real()) return b.CreateZExt(b.CreateICmpNE(x[0], zero), zero->getType());
  return b.CreateSelect(b.CreateFCmpONE(x[0], zero), b.CreateCopySign(x.constant(1), x[0]),
                        absolute(x));
}

template <intrinsic::ID kRounding>
Ir rounded(Site& x) {
  return x.real() ? x.b.CreateUnaryIntrinsic(kRounding, x[0]) : x[0];
}

// How |x| compares with infinity, for which an integer's answer is always the same.
template <Compare::Predicate kPredicate>
Ir against_infinity(Site& x) {
  if (!x.real()) return x.b.constant(DType::kBool, kPredicate == Compare::FCMP_OLT);
  return x.b.CreateFCmp(kPredicate, absolute(x), x.constant(INFINITY));
}

Ir sign_bit(Site& x) {
  if (!x.real() && !x.sign()) return x.b.constant(DType::kBool, 0);
  return x.b.CreateIsNeg(x.as_integer(x[0]));
}

// As in NumPy, a count that is negative or too large shifts every bit out.
Ir shift(Site& x, bool left) {
  VectorBuilder& b = x.b;
  const Ir most = x.constant(x.bits() - 1);
  const Ir count = b.CreateBinaryIntrinsic(intrinsic::umin, x[1], most);
  if (!left && x.sign()) return b.CreateAShr(x[0], count);
  const Ir shifted = left ? b.CreateShl(x[0], count) : b.CreateLShr(x[0], count);
  return b.CreateSelect(b.CreateICmpULE(x[1], most), shifted, x.constant(0));
}

// The function of libm that has the op's name.
Ir libm(Site& x) {
  llvm::SmallVector<Ir, 2> arguments;
  for (const Value& operand : x.operands) arguments.push_back(operand.ir);
  return x.b.call_math(x.name, arguments);
}

Ir square_root(Site& x) { return x.b.CreateUnaryIntrinsic(intrinsic::sqrt, x[0]); }

// kIntegers is the predicate for unsigned ones.
template <Compare::Predicate kReals, Compare::Predicate kIntegers>
Ir compare(Site& x) {
  VectorBuilder& b = x.b;
  if (x.real()) return b.CreateFCmp(kReals, x[0], x[1]);
  const bool left_signed = is_signed(x.operands[0].dtype);
  const auto as_signed = llvm::ICmpInst::getSignedPredicate(kIntegers);
  if (left_signed == x.sign()) return b.CreateICmp(x.sign() ? as_signed : kIntegers, x[0], x[1]);
  // An int64 against a uint64: if it is negative, it is the lesser.
  const Ir negative = b.CreateICmpSLT(x[left_signed ? 0 : 1], x.constant(0));
  const Ir then = b.CreateICmp(kIntegers, x.constant(!left_signed), x.constant(left_signed));
  return b.CreateSelect(negative, then, b.CreateICmp(kIntegers, x[0], x[1]));
}

// A NaN in either operand is the result.
Ir extreme(Site& x, Ir p, Ir q, bool less) {
  VectorBuilder& b = x.b;
  if (x.real()) {
    const Ir better = less ? b.CreateFCmpOLT(p, q) : b.CreateFCmpOGT(p, q);
    return b.CreateSelect(b.CreateFCmpUNO(p, p), p, b.CreateSelect(better, p, q));
  }
  if (x.sign()) return b.CreateBinaryIntrinsic(less ? intrinsic::smin : intrinsic::smax, p, q);
  return b.CreateBinaryIntrinsic(less ? intrinsic::umin : intrinsic::umax, p, q);
}

Ir maximum(Site& x, Ir p, Ir q) { return extreme(x, p, q, false); }
Ir minimum(Site& x, Ir p, Ir q) { return extreme(x, p, q, true); }

Ir bounded(Site& x) {
  x.b.fault(x.b.CreateICmpNE(minimum(x, maximum(x, x[0], x[1]), x[2]), x[0]));
  return x[0];
}

struct Emitter {
  std::string_view name;
  Ir (*emit)(Site&);
  // The time per element beyond an addition's, in the units of cost().
  std::int64_t real_cost = 0;
  std::int64_t integer_cost = 0;
  // Works on the bits of 16-bit floats, and not on their values.
  bool moves = false;
};

// clang-format off
constexpr auto kEmitters = std::to_array<Emitter>({
    {"add", add},
    {"subtract", [](Site& x) { return x.real() ? x.b.CreateFSub(x[0], x[1]) : x.b.CreateSub(x[0], x[1]); }},
    {"multiply", [](Site& x) { return multiply(x, x[0], x[1]); }},
    {"divide", [](Site& x) { return x.b.CreateFDiv(x[0], x[1]); }, 1},
    {"floor_divide", [](Site& x) { return divide(x).quotient; }, 64, 8},
    {"remainder", [](Site& x) { return divide(x).remainder; }, 64, 8},
    {"square", [](Site& x) { return multiply(x, x[0], x[0]); }},
    {"maximum", [](Site& x) { return maximum(x, x[0], x[1]); }},
    {"minimum", [](Site& x) { return minimum(x, x[0], x[1]); }},
    {"clip", [](Site& x) { return minimum(x, maximum(x, x[0], x[1]), x[2]); }},
    {"equal", compare<Compare::FCMP_OEQ, Compare::ICMP_EQ>},
    {"not_equal", compare<Compare::FCMP_UNE, Compare::ICMP_NE>},
    {"less", compare<Compare::FCMP_OLT, Compare::ICMP_ULT>},
    {"less_equal", compare<Compare::FCMP_OLE, Compare::ICMP_ULE>},
    {"greater", compare<Compare::FCMP_OGT, Compare::ICMP_UGT>},
    {"greater_equal", compare<Compare::FCMP_OGE, Compare::ICMP_UGE>},
    {"logical_and", [](Site& x) { return x.b.CreateAnd(x[0], x[1]); }},
    {"logical_or", [](Site& x) { return x.b.CreateOr(x[0], x[1]); }},
    {"logical_not", [](Site& x) { return x.b.CreateNot(x[0]); }},
    {"logical_xor", [](Site& x) { return x.b.CreateXor(x[0], x[1]); }},
    {"bitwise_and", [](Site& x) { return x.b.CreateAnd(x[0], x[1]); }},
    {"bitwise_or", [](Site& x) { return x.b.CreateOr(x[0], x[1]); }},
    {"bitwise_xor", [](Site& x) { return x.b.CreateXor(x[0], x[1]); }},
    {"bitwise_invert", [](Site& x) { return x.b.CreateNot(x[0]); }},
    {"bitwise_left_shift", [](Site& x) { return shift(x, true); }},
    {"bitwise_right_shift", [](Site& x) { return shift(x, false); }},
    {"sign", sign},
    {"ceil", rounded<intrinsic::ceil>},
    {"floor", rounded<intrinsic::floor>},
    {"round", rounded<intrinsic::roundeven>},
    {"trunc", rounded<intrinsic::trunc>},
    {"relu", [](Site& x) { return maximum(x, x[0], x.constant(0)); }},
    {"isfinite", against_infinity<Compare::FCMP_OLT>},
    {"isinf", against_infinity<Compare::FCMP_OEQ>},
    {"isnan", against_infinity<Compare::FCMP_UNO>},
    {"signbit", sign_bit},
    {"sqrt", square_root, 2},
    {"rsqrt", [](Site& x) { return x.b.CreateFDiv(x.constant(1), square_root(x)); }, 3},
    {"exp", [](Site& x) { return exponential(x, x[0]); }, 1},
    {"expm1", libm, 2}, {"log", libm, 2}, {"log1p", libm, 3}, {"log2", libm, 2}, {"log10", libm, 2},
    {"sin", libm, 2}, {"cos", libm, 2}, {"tan", libm, 3},
    {"asin", libm, 3}, {"acos", libm, 3}, {"atan", libm, 3}, {"atan2", libm, 4},
    {"sinh", libm, 3}, {"cosh", libm, 3}, {"tanh", hyperbolic_tangent, 2},
    {"asinh", libm, 4}, {"acosh", libm, 4}, {"atanh", libm, 4},
    {"erf", libm, 2}, {"hypot", libm, 2},
    {"pow", [](Site& x) { return x.real() ? real_power(x) : integer_power(x); }, 8, 8},
    {"logaddexp", log_add_exp, 5},
    {"sigmoid", [](Site& x) { return sigmoid(x, x[0]); }, 3},
    {"silu", silu, 3},
    {"gelu", gelu, 8},
    {"gelu_tanh", gelu_tanh, 3},
    {"bounded", bounded},
    {"threefry", threefry, 0, 4},
    {.name = "negative", .emit = negative, .moves = true},
    {.name = "abs", .emit = absolute, .moves = true},
    {.name = "copysign", .emit = copy_sign, .moves = true},
    {.name = "nextafter", .emit = next_after, .moves = true},
    {.name = "where", .emit = [](Site& x) { return x.b.CreateSelect(x[0], x[1], x[2]); }, .moves = true},
    {.name = "astype", .emit = [](Site& x) { return x[0]; }, .moves = true},
    {.name = "copy", .emit = [](Site& x) { return x[0]; }, .moves = true},
});
// clang-format on

std::int64_t words(DType dtype) { return item_size(dtype) == 8 ? 2 : 1; }

const Emitter& emitter_of(const OpDef& op) {
  const auto* found = std::ranges::find(kEmitters, op.name, &Emitter::name);
  check_invariant(found != kEmitters.end(), "every pointwise op has an emitter");
  return *found;
}

}  // namespace

Value emit_node(VectorBuilder& builder, const Node& node, std::span<const Value> values) {
  const Emitter& emitter = emitter_of(*node.op);
  Site site{builder, emitter.name, {}};
  for (const std::uint16_t index : node.operands) {
    const DType dtype =
        operand_dtype(*node.op, site.operands.size(), values[index].dtype, node.compute);
    const Value operand = builder.convert(values[index], dtype);
    const bool widen = is_half(dtype) && !emitter.moves;
    site.operands.push_back(widen ? builder.convert(operand, DType::kFloat32) : operand);
  }
  const Ir result = emitter.emit(site);
  const bool boolean = result->getType()->isIntOrIntVectorTy(1);
  return builder.convert({result, boolean ? DType::kBool : site.dtype()}, node.dtype);
}

std::int64_t cost(const KernelSpec& spec) {
  constexpr std::int64_t kLaneByLane = 4;
  // In twelfths. An addition's time goes to its three arrays, and little of it to adding.
  constexpr std::int64_t kUnit = 12, kArray = 3, kNode = 3;
  std::int64_t total = 0;
  const auto touch = [&](Stride stride, DType dtype) {
    if (stride == Stride::kUniform) return;
    total += stride == Stride::kOther ? kUnit * kLaneByLane : kArray * words(dtype);
  };
  for (const Input& input : spec.inputs) touch(input.stride, input.dtype);
  for (const Store& store : spec.stores) touch(store.stride, spec.dtype_of(store));
  touch(spec.sink.stride, spec.nodes.back().dtype);
  for (const Node& node : spec.nodes) {
    const Emitter& emitter = emitter_of(*node.op);
    const bool real = kind_of(node.compute) == Kind::kReal;
    total +=
        (kNode + (kUnit * (real ? emitter.real_cost : emitter.integer_cost))) * words(node.compute);
  }
  return (total + kUnit - 1) / kUnit;
}

}  // namespace opchain::daemon
