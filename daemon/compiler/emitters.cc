#include "daemon/compiler/emitters.h"

#include <algorithm>
#include <array>

#include "core/ops/promotion.h"
#include "daemon/compiler/cost.h"

namespace opchain::daemon {
namespace {

using Ir = llvm::Value*;
using Compare = llvm::CmpInst;
namespace intrinsic = llvm::Intrinsic;

// An op's operands, promoted. 16-bit floats arrive as float32, and the result is rounded back.
struct Site {
  VectorBuilder& b;
  llvm::SmallVector<Value, 3> operands;

  Ir operator[](std::size_t i) const { return operands[i].ir; }
  DType dtype() const { return operands.back().dtype; }
  bool real() const { return kind_of(dtype()) == Kind::kReal; }
  bool sign() const { return is_signed(dtype()); }

  Ir constant(int value) const {
    llvm::Type* type = b.vector_type(dtype());
    return real() ? llvm::ConstantFP::get(type, value) : llvm::ConstantInt::getSigned(type, value);
  }
};

Ir add(Site& x) {
  if (x.dtype() == DType::kBool) return x.b.CreateOr(x[0], x[1]);
  return x.real() ? x.b.CreateFAdd(x[0], x[1]) : x.b.CreateAdd(x[0], x[1]);
}

Ir multiply(Site& x, Ir p, Ir q) { return x.real() ? x.b.CreateFMul(p, q) : x.b.CreateMul(p, q); }

Ir absolute(Site& x) {
  if (x.real()) return x.b.CreateUnaryIntrinsic(intrinsic::fabs, x[0]);
  return x.sign() ? x.b.CreateBinaryIntrinsic(intrinsic::abs, x[0], x.b.getFalse()) : x[0];
}

struct Division {
  Ir quotient;   // Rounded down.
  Ir remainder;  // With the divisor's sign.
};

// Python's divmod, and IEEE's quotient where the divisor is zero.
Division divide_reals(Site& x) {
  VectorBuilder& b = x.b;
  const Ir zero = x.constant(0);
  const Ir one = x.constant(1);
  const Ir rest = b.CreateFRem(x[0], x[1]);
  const Ir overshot =
      b.CreateAnd(b.CreateFCmpONE(rest, zero),
                  b.CreateXor(b.CreateFCmpOLT(rest, zero), b.CreateFCmpOLT(x[1], zero)));
  const Ir remainder = b.CreateSelect(overshot, b.CreateFAdd(rest, x[1]), rest);

  // This is whole but for rounding, so it goes to the nearest integer.
  Ir whole = b.CreateFDiv(b.CreateFSub(x[0], rest), x[1]);
  whole = b.CreateSelect(overshot, b.CreateFSub(whole, one), whole);
  const Ir floor = b.CreateUnaryIntrinsic(intrinsic::floor, whole);
  const Ir half = llvm::ConstantFP::get(whole->getType(), 0.5);
  whole = b.CreateSelect(b.CreateFCmpOGT(b.CreateFSub(whole, floor), half),
                         b.CreateFAdd(floor, one), floor);
  const Ir ratio = b.CreateFDiv(x[0], x[1]);
  return {b.CreateSelect(b.CreateFCmpOEQ(x[1], zero), ratio, b.CreateCopySign(whole, ratio)),
          b.CreateCopySign(remainder, x[1])};
}

// x86 has no vector division of integers, but a float twice as wide truncates to the same result.
Ir truncated_quotient(Site& x, Ir divisor) {
  VectorBuilder& b = x.b;
  if (item_size(x.dtype()) == 8) {
    return x.sign() ? b.CreateSDiv(x[0], divisor) : b.CreateUDiv(x[0], divisor);
  }
  const DType real = item_size(x.dtype()) == 4 ? DType::kFloat64 : DType::kFloat32;
  const Ir ratio =
      b.CreateFDiv(b.convert(x.operands[0], real).ir, b.convert({divisor, x.dtype()}, real).ir);
  llvm::Type* type = divisor->getType();
  return x.sign() ? b.CreateFPToSI(ratio, type) : b.CreateFPToUI(ratio, type);
}

Division divide_integers(Site& x) {
  VectorBuilder& b = x.b;
  const Ir zero = x.constant(0);
  const Ir by_zero = b.CreateICmpEQ(x[1], zero);
  b.fault(by_zero);
  // The processor traps on a divisor of 0, and on -1 if the quotient overflows.
  const Ir by_minus_one = x.sign() ? b.CreateICmpEQ(x[1], x.constant(-1)) : by_zero;
  const Ir divisor = b.CreateSelect(b.CreateOr(by_zero, by_minus_one), x.constant(1), x[1]);
  const Ir quotient = truncated_quotient(x, divisor);
  const Ir rest = b.CreateSub(x[0], b.CreateMul(quotient, divisor));
  if (!x.sign()) return {quotient, rest};

  const Ir overshot =
      b.CreateAnd(b.CreateICmpNE(rest, zero), b.CreateICmpSLT(b.CreateXor(rest, divisor), zero));
  const Ir floor = b.CreateSelect(overshot, b.CreateSub(quotient, x.constant(1)), quotient);
  return {b.CreateSelect(by_minus_one, b.CreateNeg(x[0]), floor),
          b.CreateSelect(overshot, b.CreateAdd(rest, divisor), rest)};
}

Division divide(Site& x) { return x.real() ? divide_reals(x) : divide_integers(x); }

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

struct Emitter {
  std::string_view name;
  Ir (*emit)(Site&);
  // The time per element beyond an addition's, in the units of cost().
  std::int64_t real_cost = 0;
  std::int64_t integer_cost = 0;
  // Only moves its operands, so 16-bit floats keep their bits.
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
    {"negative", [](Site& x) { return x.real() ? x.b.CreateFNeg(x[0]) : x.b.CreateNeg(x[0]); }},
    {"abs", absolute},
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
    {"exp", [](Site& x) { return x.b.call_math("exp", x[0]); }, 2},
    {"log", [](Site& x) { return x.b.call_math("log", x[0]); }, 2},
    {"sqrt", [](Site& x) -> Ir { return x.b.CreateUnaryIntrinsic(intrinsic::sqrt, x[0]); }, 2},
    {"tanh", [](Site& x) { return x.b.call_math("tanh", x[0]); }, 3},
    {.name = "where", .emit = [](Site& x) { return x.b.CreateSelect(x[0], x[1], x[2]); }, .moves = true},
    {.name = "astype", .emit = [](Site& x) { return x[0]; }, .moves = true},
    {.name = "copy", .emit = [](Site& x) { return x[0]; }, .moves = true},
});
// clang-format on

const Emitter& emitter_of(const OpDef& op) {
  const auto* found = std::ranges::find(kEmitters, op.name, &Emitter::name);
  check_invariant(found != kEmitters.end(), "every pointwise op has an emitter");
  return *found;
}

}  // namespace

Value emit_node(VectorBuilder& builder, const Node& node, std::span<const Value> values) {
  const Emitter& emitter = emitter_of(*node.op);
  Site site{builder, {}};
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
  std::int64_t total = spec.sink.stride == Stride::kOther ? kLaneByLane : 0;
  std::size_t widest = 4;
  for (const Input& input : spec.inputs) {
    if (input.stride == Stride::kOther) total += kLaneByLane;
    widest = std::max(widest, item_size(input.dtype));
  }
  for (const Node& node : spec.nodes) {
    const Emitter& emitter = emitter_of(*node.op);
    const bool real = kind_of(node.compute) == Kind::kReal;
    widest = std::max(widest, item_size(node.compute));
    total += (1 + (real ? emitter.real_cost : emitter.integer_cost)) *
             static_cast<std::int64_t>(widest / 4);
  }
  return total;
}

}  // namespace opchain::daemon
