#include "daemon/compiler/folds.h"

#include "core/ops/promotion.h"

namespace opchain::daemon {

llvm::Value* Combiner::identity() const {
  llvm::Type* type = b_.vector_type(dtype_);
  if (fold_ == Fold::kSum) return llvm::Constant::getNullValue(type);
  if (fold_ == Fold::kProduct) return b_.constant(dtype_, 1);
  if (kind_of(dtype_) == Kind::kReal)
    return llvm::ConstantFP::getInfinity(type, !prefers_less(fold_));
  const unsigned bits = type->getScalarSizeInBits();
  const llvm::APInt max = llvm::APInt::getLowBitsSet(bits, bits - is_signed(dtype_));
  return llvm::ConstantInt::get(type, prefers_less(fold_) ? max : ~max);
}

llvm::Value* Combiner::beats(llvm::Value* later, llvm::Value* earlier) const {
  const auto [low, high] =
      prefers_less(fold_) ? std::pair(later, earlier) : std::pair(earlier, later);
  if (kind_of(dtype_) == Kind::kReal) {
    return b_.CreateAnd(b_.CreateFCmpULT(low, high), b_.CreateFCmpORD(earlier, earlier));
  }
  return is_signed(dtype_) ? b_.CreateICmpSLT(low, high) : b_.CreateICmpULT(low, high);
}

Partial Combiner::combine(const Partial& earlier, const Partial& later) const {
  if (fold_ == Fold::kSum) {
    return {kind_of(dtype_) == Kind::kReal ? b_.CreateFAdd(earlier.value, later.value)
                                           : b_.CreateAdd(earlier.value, later.value)};
  }
  if (fold_ == Fold::kProduct) {
    return {kind_of(dtype_) == Kind::kReal ? b_.CreateFMul(earlier.value, later.value)
                                           : b_.CreateMul(earlier.value, later.value)};
  }
  if (earlier.position == nullptr && kind_of(dtype_) == Kind::kReal) {
    // Any NaN will do, and the inner choice is one instruction.
    llvm::Value* better =
        b_.CreateFCmp(prefers_less(fold_) ? llvm::CmpInst::FCMP_OLT : llvm::CmpInst::FCMP_OGT,
                      later.value, earlier.value);
    return {b_.CreateSelect(b_.CreateFCmpUNO(later.value, later.value), later.value,
                            b_.CreateSelect(better, later.value, earlier.value))};
  }
  llvm::Value* replace = beats(later.value, earlier.value);
  Partial result{b_.CreateSelect(replace, later.value, earlier.value)};
  if (earlier.position != nullptr) {
    result.position = b_.CreateSelect(replace, later.position, earlier.position);
  }
  return result;
}

Partial Combiner::combine_unordered(const Partial& one, const Partial& other) const {
  if (one.position == nullptr) return combine(one, other);
  llvm::Value* replace =
      b_.CreateSelect(b_.CreateICmpULT(other.position, one.position),
                      b_.CreateNot(beats(one.value, other.value)), beats(other.value, one.value));
  return {b_.CreateSelect(replace, other.value, one.value),
          b_.CreateSelect(replace, other.position, one.position)};
}

Partial Combiner::combine_lanes(const Partial& lanes) const {
  llvm::Value* value = lanes.value;
  for (unsigned half = b_.lanes() / 2; half > 0; half /= 2) {
    value = combine({b_.slice(value, 0, half)}, {b_.slice(value, half, half)}).value;
  }
  value = b_.CreateExtractElement(value, std::uint64_t{0});
  if (lanes.position == nullptr) return {value};

  llvm::Value* never = llvm::Constant::getAllOnesValue(lanes.position->getType());
  llvm::Value* lost = beats(b_.splat(value), lanes.value);
  return {value, b_.CreateIntMinReduce(b_.CreateSelect(lost, never, lanes.position))};
}

}  // namespace opchain::daemon
