#include "daemon/compiler/formulas.h"

#include <cmath>
#include <numbers>
#include <span>

namespace opchain::daemon::formulas {
namespace {

namespace intrinsic = llvm::Intrinsic;

Ir magnitude(Site& x, Ir of) { return x.b.CreateUnaryIntrinsic(intrinsic::fabs, of); }

// x times a factor that vanishes towards minus infinity faster than x grows.
Ir gated(Site& x, Ir factor) {
  const Ir endless = x.b.CreateFCmpOEQ(x[0], x.constant(-INFINITY));
  return x.b.CreateFMul(x.b.CreateSelect(endless, x.constant(-1), x[0]), factor);
}

// The usual exponents have formulas that take a tenth of libm's time. A lane's bits don't depend on
// its neighbours' exponents, and those for 2 are `square`'s, which the client puts in its place.
Ir power_of_magnitude(Site& x) {
  VectorBuilder& b = x.b;
  const Ir base = magnitude(x, x[0]);
  const auto root = [&] { return b.CreateUnaryIntrinsic(intrinsic::sqrt, base); };
  Ir power = base;
  Ir left = b.constant(DType::kBool, -1);
  const auto fill = [&](Ir lanes, llvm::function_ref<Ir()> formula) {
    power = b.when(
        b.CreateOrReduce(lanes), [&] { return b.CreateSelect(lanes, formula(), power); }, power);
    left = b.CreateAnd(left, b.CreateNot(lanes));
  };
  const auto is = [&](double exponent) { return b.CreateFCmpOEQ(x[1], x.constant(exponent)); };
  fill(is(2), [&] { return b.CreateFMul(x[0], x[0]); });
  fill(is(3), [&] { return b.CreateFMul(b.CreateFMul(base, base), base); });
  fill(is(0.5), root);
  fill(is(-0.5), [&] { return b.CreateFDiv(x.constant(1), root()); });
  fill(is(-1), [&] { return b.CreateFDiv(x.constant(1), base); });
  fill(left, [&] { return b.call_math("pow", {base, x[1]}); });
  return power;
}

// Python's divmod, and IEEE's quotient where the divisor is zero.
Division divide_reals(Site& x) {
  VectorBuilder& b = x.b;
  const Ir zero = x.constant(0);
  const Ir one = x.constant(1);
  const Ir rest = b.truncated_remainder(x[0], x[1]);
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

}  // namespace

Division divide(Site& x) { return x.real() ? divide_reals(x) : divide_integers(x); }

// Squares and multiplies until no lane has bits of its exponent left.
Ir integer_power(Site& x) {
  VectorBuilder& b = x.b;
  Ir exponent = x[1];
  if (x.sign()) {
    b.fault(b.CreateIsNeg(exponent));
    exponent = b.CreateBinaryIntrinsic(intrinsic::smax, exponent, x.constant(0));
  }
  llvm::BasicBlock* before = b.GetInsertBlock();
  auto* loop = llvm::BasicBlock::Create(b.getContext(), "", before->getParent());
  auto* after = llvm::BasicBlock::Create(b.getContext(), "", before->getParent());
  b.CreateBr(loop);
  b.SetInsertPoint(loop);
  const auto carried = [&](Ir first) {
    llvm::PHINode* phi = b.CreatePHI(first->getType(), 2);
    phi->addIncoming(first, before);
    return phi;
  };
  llvm::PHINode* product = carried(x.constant(1));
  llvm::PHINode* base = carried(x[0]);
  llvm::PHINode* left = carried(exponent);
  const Ir result =
      b.CreateSelect(b.CreateIsNotNull(b.CreateAnd(left, 1)), b.CreateMul(product, base), product);
  const Ir rest = b.CreateLShr(left, 1);
  product->addIncoming(result, loop);
  base->addIncoming(b.CreateMul(base, base), loop);
  left->addIncoming(rest, loop);
  b.CreateCondBr(b.CreateOrReduce(b.CreateIsNotNull(rest)), loop, after);
  b.SetInsertPoint(after);
  return result;
}

// libmvec goes lane by lane for a negative base, so the sign is put back here.
Ir real_power(Site& x) {
  VectorBuilder& b = x.b;
  const auto is_whole = [&](Ir value) {
    return b.CreateFCmpOEQ(b.CreateUnaryIntrinsic(intrinsic::floor, value), value);
  };
  const Ir power = power_of_magnitude(x);
  const Ir whole = is_whole(x[1]);
  const Ir odd = b.CreateAnd(whole, b.CreateNot(is_whole(b.CreateFMul(x[1], x.constant(0.5)))));
  const Ir finite_negative = b.CreateAnd(b.CreateFCmpOLT(x[0], x.constant(0)),
                                         b.CreateFCmpOGT(x[0], x.constant(-INFINITY)));
  return b.CreateSelect(b.CreateAnd(finite_negative, b.CreateNot(whole)), x.constant(NAN),
                        b.CreateSelect(odd, b.CreateCopySign(power, x[0]), power));
}

// libmvec goes lane by lane where the result underflows, as half of a masked softmax does.
Ir exponential(Site& x, Ir of) {
  VectorBuilder& b = x.b;
  const Ir zero = x.constant(0);
  const Ir vanishes = b.CreateFCmpOLT(of, x.constant(x.bits() == 32 ? -104 : -746));
  return b.CreateSelect(vanishes, zero, b.call_math("exp", b.CreateSelect(vanishes, zero, of)));
}

// libmvec's float32 one gathers from a table, which takes over twice as long without AVX-512.
// This is t / (t + 1), where t = expm1(2|x|) / 2 and |x| = k ln(2) / 2 + r.
Ir hyperbolic_tangent(Site& x) {
  VectorBuilder& b = x.b;
  if (x.bits() != 32) return b.call_math("tanh", x[0]);
  // A minimax fit of (expm1(2r) / 2 - r) / r², from the highest power down.
  constexpr double kSeries[] = {0.04442403092980385, 0.13386528193950653, 0.33333760499954224,
                                0.6666617393493652, 0.9999999403953552};
  // Adding this rounds to an integer, and leaves that plus the exponent's bias in the low bits.
  const Ir rounder = x.constant(0x1.8p23 + 127);
  const Ir most = x.constant(10);
  const Ir size = magnitude(x, x[0]);
  const Ir capped = b.CreateSelect(b.CreateFCmpOLT(most, size), most, size);
  const Ir biased = b.multiply_add(capped, x.constant(2 * std::numbers::log2e), rounder);
  const Ir r =
      b.multiply_add(b.CreateFSub(biased, rounder), x.constant(-std::numbers::ln2 / 2), capped);
  const Ir power = b.CreateBitCast(b.CreateShl(x.as_integer(biased), 23), r->getType());

  Ir series = x.constant(kSeries[0]);
  for (const double term : std::span(kSeries).subspan(1)) {
    series = b.multiply_add(series, r, x.constant(term));
  }
  const Ir t = b.multiply_add(power, b.multiply_add(series, b.CreateFMul(r, r), r),
                              b.multiply_add(power, x.constant(0.5), x.constant(-0.5)));
  return b.CreateCopySign(b.CreateFDiv(t, b.CreateFAdd(t, x.constant(1))), x[0]);
}

Ir log_add_exp(Site& x) {
  VectorBuilder& b = x.b;
  // Equal infinities have no difference.
  const Ir gap =
      b.CreateSelect(b.CreateFCmpOEQ(x[0], x[1]), x.constant(0), b.CreateFSub(x[0], x[1]));
  const Ir rest = b.call_math("log1p", exponential(x, b.CreateFNeg(magnitude(x, gap))));
  return b.CreateFAdd(b.CreateSelect(b.CreateFCmpOGT(x[0], x[1]), x[0], x[1]), rest);
}

// The exponential is of a negative number, so it can't overflow.
Ir sigmoid(Site& x, Ir of) {
  VectorBuilder& b = x.b;
  const Ir one = x.constant(1);
  const Ir small = exponential(x, b.CreateFNeg(magnitude(x, of)));
  return b.CreateFDiv(b.CreateSelect(b.CreateFCmpOLT(of, x.constant(0)), small, one),
                      b.CreateFAdd(one, small));
}

Ir silu(Site& x) { return gated(x, sigmoid(x, x[0])); }

// 1 + erf would cancel for a negative x.
Ir gelu(Site& x) {
  VectorBuilder& b = x.b;
  const Ir tail = b.call_math("erfc", b.CreateFMul(x[0], x.constant(-std::numbers::sqrt2 / 2)));
  return gated(x, b.CreateFMul(tail, x.constant(0.5)));
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
Ir gelu_tanh(Site& x) {
  VectorBuilder& b = x.b;
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Ir bend = b.CreateFMul(b.CreateFMul(x[0], x[0]), x.constant(0.044715 * kScale));
  const Ir twice_u = b.CreateFMul(x[0], b.CreateFAdd(bend, x.constant(kScale)));
  return gated(x, sigmoid(x, twice_u));
}

// Floats of one sign are in the order of their bits.
Ir next_after(Site& x) {
  VectorBuilder& b = x.b;
  const DType wide = is_half(x.dtype()) ? DType::kFloat32 : x.dtype();
  const Ir from = b.convert(x.operands[0], wide).ir;
  const Ir to = b.convert(x.operands[1], wide).ir;
  const Ir zero = b.constant(wide, 0);
  const Ir bits = x.as_integer(x[0]);
  const Ir goal = x.as_integer(x[1]);
  const Ir one = llvm::ConstantInt::get(bits->getType(), 1);

  const Ir outwards = b.CreateICmpEQ(b.CreateFCmpOLT(from, to), b.CreateFCmpOGT(from, zero));
  Ir next = b.CreateSelect(outwards, b.CreateAdd(bits, one), b.CreateSub(bits, one));
  const Ir tiniest = b.CreateOr(b.CreateAnd(goal, b.CreateShl(one, x.bits() - 1)), one);
  next = b.CreateSelect(b.CreateFCmpOEQ(from, zero), tiniest, next);
  next = b.CreateSelect(b.CreateFCmpUEQ(from, to), goal, next);
  next = b.CreateSelect(b.CreateFCmpUNO(from, from), bits, next);
  return b.CreateBitCast(next, x[0]->getType());
}

// Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011). Word 0 of
// the key, the counter and the result is the low half.
Ir threefry(Site& x) {
  VectorBuilder& b = x.b;
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  constexpr double kParity = 0x1BD11BDA;
  const auto word = [&](Ir pair, int which) {
    return b.CreateTrunc(b.CreateLShr(pair, 32 * which), b.vector_type(DType::kUInt32));
  };
  const auto number = [&](double value) { return b.constant(DType::kUInt32, value); };

  Ir key[] = {word(x[0], 0), word(x[0], 1), nullptr};
  key[2] = b.CreateXor(b.CreateXor(key[0], key[1]), number(kParity));
  Ir low = b.CreateAdd(word(x[1], 0), key[0]);
  Ir high = b.CreateAdd(word(x[1], 1), key[1]);
  for (int round = 1; round <= 20; ++round) {
    low = b.CreateAdd(low, high);
    high = b.CreateIntrinsic(intrinsic::fshl, {high->getType()},
                             {high, high, number(kRotations[(round - 1) % 8])});
    high = b.CreateXor(high, low);
    if (const int injection = round / 4; round % 4 == 0) {
      low = b.CreateAdd(low, key[injection % 3]);
      high = b.CreateAdd(high, b.CreateAdd(key[(injection + 1) % 3], number(injection)));
    }
  }
  llvm::Type* pair = x[0]->getType();
  return b.CreateOr(b.CreateZExt(low, pair), b.CreateShl(b.CreateZExt(high, pair), 32));
}

}  // namespace opchain::daemon::formulas
