#include "daemon/compiler/vector_builder.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Module.h>

#include <cmath>

#include "core/ops/promotion.h"

namespace opchain::daemon {

using llvm::ConstantFP;
using llvm::ConstantInt;

// The processor's own prefetcher stops at every page boundary. This gains some 10% on large arrays.
constexpr std::int64_t kPrefetchBytes = 2048;
// It can't follow a block of a transposed array, whose copy these make three times as fast.
constexpr std::int64_t kPrefetchRows = 8, kPrefetchColumnBytes = 128;

llvm::Type* VectorBuilder::stored_type(DType dtype) {
  if (dtype == DType::kFloat32) return getFloatTy();
  if (dtype == DType::kFloat64) return getDoubleTy();
  return getIntNTy(8 * item_size(dtype));
}

llvm::VectorType* VectorBuilder::vector_type(DType dtype) {
  return llvm::FixedVectorType::get(dtype == DType::kBool ? getInt1Ty() : stored_type(dtype),
                                    lanes_);
}

llvm::Value* VectorBuilder::constant(DType dtype, double value) {
  if (kind_of(dtype) == Kind::kReal) return ConstantFP::get(vector_type(dtype), value);
  return ConstantInt::getSigned(vector_type(dtype), static_cast<std::int64_t>(value));
}

llvm::Value* VectorBuilder::slice(llvm::Value* vector, unsigned first, unsigned count) {
  return CreateShuffleVector(vector, llvm::createSequentialMask(first, count, 0));
}

Value VectorBuilder::convert(Value value, DType to) {
  const DType from = value.dtype;
  if (from == to) return value;
  if (is_half(from)) return convert({widen_half(value), DType::kFloat32}, to);
  if (is_half(to)) return {narrow_to_half(value, to), to};

  llvm::Type* type = vector_type(to);
  const bool from_real = kind_of(from) == Kind::kReal;
  if (to == DType::kBool) {
    llvm::Value* zero = llvm::Constant::getNullValue(value.ir->getType());
    return {from_real ? CreateFCmpUNE(value.ir, zero) : CreateICmpNE(value.ir, zero), to};
  }
  if (kind_of(to) == Kind::kInteger) {
    return {from_real ? saturate(value, to) : CreateIntCast(value.ir, type, is_signed(from)), to};
  }
  if (from_real) return {CreateFPCast(value.ir, type), to};
  return {is_signed(from) ? CreateSIToFP(value.ir, type) : CreateUIToFP(value.ir, type), to};
}

llvm::Value* VectorBuilder::widen_half(Value half) {
  llvm::Type* floats = vector_type(DType::kFloat32);
  if (half.dtype == DType::kFloat16) {
    return CreateFPExt(CreateBitCast(half.ir, floats->getWithNewType(getHalfTy())), floats);
  }
  return CreateBitCast(CreateShl(CreateZExt(half.ir, vector_type(DType::kInt32)), 16), floats);
}

llvm::Value* VectorBuilder::narrow_to_half(Value value, DType to) {
  const bool float_is_exact = float_for(value.dtype) != DType::kFloat64;
  llvm::Value* real = float_is_exact ? convert(value, DType::kFloat32).ir
                                     : round_to_odd_float(convert(value, DType::kFloat64).ir);
  if (to == DType::kFloat16) {
    llvm::Type* halves = real->getType()->getWithNewType(getHalfTy());
    return CreateBitCast(CreateFPTrunc(real, halves), vector_type(to));
  }
  // To nearest, ties to even. LLVM's own conversion calls a function per lane, or drops subnormals.
  llvm::Value* bits = CreateBitCast(real, vector_type(DType::kInt32));
  llvm::Value* bias = CreateAdd(CreateAnd(CreateLShr(bits, 16), 1), splat(getInt32(0x7fff)));
  llvm::Value* rounded =
      CreateSelect(CreateFCmpUNO(real, real), CreateOr(bits, 0x400000), CreateAdd(bits, bias));
  return CreateTrunc(CreateLShr(rounded, 16), vector_type(to));
}

// Truncates, and sets the last bit if that lost anything. Rounding this again, to 16 bits, gives
// the same as rounding the double once.
llvm::Value* VectorBuilder::round_to_odd_float(llvm::Value* wide) {
  const auto magnitude = [&](llvm::Value* x) {
    return CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
  };
  llvm::Type* words = vector_type(DType::kInt32);
  llvm::Value* nearest = CreateFPTrunc(wide, vector_type(DType::kFloat32));
  llvm::Value* back = CreateFPExt(nearest, wide->getType());
  llvm::Value* too_large = CreateZExt(CreateFCmpOGT(magnitude(back), magnitude(wide)), words);
  llvm::Value* inexact = CreateZExt(CreateFCmpONE(back, wide), words);
  llvm::Value* truncated = CreateSub(CreateBitCast(nearest, words), too_large);
  return CreateBitCast(CreateOr(truncated, inexact), nearest->getType());
}

// LLVM has intrinsics for this, but runs them lane by lane on x86.
llvm::Value* VectorBuilder::saturate(Value real, DType to) {
  const unsigned bits = 8 * item_size(to);
  const bool sign = is_signed(to);
  const double above = std::ldexp(1.0, static_cast<int>(bits - sign));
  llvm::Type* type = vector_type(to);
  llvm::Value* low = ConstantFP::get(real.ir->getType(), sign ? -above : 0.0);
  llvm::Value* high = ConstantFP::get(real.ir->getType(), above);
  llvm::Value* max = ConstantInt::get(type, llvm::APInt::getLowBitsSet(bits, bits - sign));
  llvm::Value* result = sign ? CreateFPToSI(real.ir, type) : CreateFPToUI(real.ir, type);
  result = CreateSelect(CreateFCmpOGE(real.ir, high), max, result);
  result = CreateSelect(CreateFCmpOLE(real.ir, low), CreateNot(max), result);
  return CreateSelect(CreateFCmpUNO(real.ir, real.ir), ConstantInt::get(type, 0), result);
}

llvm::Value* VectorBuilder::vector_address(const Row& row, const Lanes& lanes) {
  llvm::Value* lowest = row.stride == Stride::kReversed
                            ? CreateSub(getInt64(1 - std::int64_t{lanes_}), lanes.column)
                            : lanes.column;
  return CreateGEP(stored_type(row.dtype), row.data, lowest);
}

// A lane past the row's end gets the last element's address, so a tail needs no branches.
llvm::Value* VectorBuilder::lane_address(const Row& row, const Lanes& lanes, unsigned lane) {
  llvm::Value* offset = getInt64(lane);
  if (lanes.count != nullptr) {
    offset =
        CreateBinaryIntrinsic(llvm::Intrinsic::umin, offset, CreateSub(lanes.count, getInt64(1)));
  }
  llvm::Value* first = CreatePtrAdd(row.data, CreateMul(lanes.column, row.column_stride));
  return CreatePtrAdd(first, CreateMul(offset, row.column_stride));
}

llvm::Value* VectorBuilder::look_ahead(const Row& row, llvm::Value* number, llvm::Value* row_stride,
                                       llvm::Value* columns) {
  if (row.stride == Stride::kOther) {
    // Down the columns of a transposed array, each in its turn.
    llvm::Value* column = CreateMul(CreateAnd(number, lanes_ - 1), row.column_stride);
    llvm::Value* transposed = CreateICmpEQ(row_stride, getInt64(item_size(row.dtype)));
    return CreateSelect(transposed, CreateAdd(column, getInt64(kPrefetchColumnBytes)),
                        getInt64(kPrefetchBytes));
  }
  // What lies to the right of a narrow block isn't needed soon.
  llvm::Value* narrow = CreateICmpSLT(columns, getInt64(kPrefetchBytes / item_size(row.dtype)));
  return CreateSelect(narrow, CreateMul(row_stride, getInt64(kPrefetchRows)),
                      getInt64(kPrefetchBytes));
}

void VectorBuilder::prefetch(const Row& row, const Lanes& lanes) {
  if (lanes.mask != nullptr) return;
  const bool dense = row.stride == Stride::kDense;
  llvm::Value* first =
      CreatePtrAdd(dense ? vector_address(row, lanes) : lane_address(row, lanes, 0), row.ahead);
  for (std::size_t line = 0; line < (dense ? lanes_ * item_size(row.dtype) : 1); line += 64) {
    // For reading, into every level of the data cache.
    CreateIntrinsic(llvm::Intrinsic::prefetch, {getPtrTy()},
                    {CreatePtrAdd(first, getInt64(line)), getInt32(0), getInt32(3), getInt32(1)});
  }
}

Value VectorBuilder::load(const Row& row, const Lanes& lanes) {
  llvm::Type* element = stored_type(row.dtype);
  llvm::Type* type = llvm::FixedVectorType::get(element, lanes_);
  const llvm::Align any(1);
  llvm::Value* vector = llvm::PoisonValue::get(type);
  if (row.stride == Stride::kUniform) {
    vector = splat(CreateAlignedLoad(element, row.data, any));
  } else if (row.stride == Stride::kOther) {
    prefetch(row, lanes);
    for (unsigned lane = 0; lane < lanes_; ++lane) {
      llvm::Value* item = CreateAlignedLoad(element, lane_address(row, lanes, lane), any);
      vector = CreateInsertElement(vector, item, lane);
    }
  } else {
    const auto ordered = [&](llvm::Value* lanes_in_order) {
      return row.stride == Stride::kReversed ? CreateVectorReverse(lanes_in_order) : lanes_in_order;
    };
    llvm::Value* address = vector_address(row, lanes);
    if (lanes.mask == nullptr) {
      if (row.stride == Stride::kDense) prefetch(row, lanes);
      vector = ordered(CreateAlignedLoad(type, address, any));
    } else {
      // 1 keeps the idle lanes off the slow paths of division and log.
      llvm::Value* one =
          element->isIntegerTy() ? ConstantInt::get(type, 1) : ConstantFP::get(type, 1);
      vector = ordered(CreateMaskedLoad(type, address, any, ordered(lanes.mask), one));
    }
  }
  return {row.dtype == DType::kBool ? CreateIsNotNull(vector) : vector, row.dtype};
}

void VectorBuilder::store(Value value, const Row& row, const Lanes& lanes) {
  llvm::Value* vector = value.dtype == DType::kBool ? convert(value, DType::kUInt8).ir : value.ir;
  const llvm::Align any(1);
  if (row.stride != Stride::kDense) {
    // Backwards, so that the last element's own lane overwrites those past the end.
    for (unsigned lane = lanes_; lane-- > 0;) {
      CreateAlignedStore(CreateExtractElement(vector, lane), lane_address(row, lanes, lane), any);
    }
  } else if (lanes.mask == nullptr) {
    prefetch(row, lanes);
    CreateAlignedStore(vector, vector_address(row, lanes), any);
  } else {
    CreateMaskedStore(vector, vector_address(row, lanes), any, lanes.mask);
  }
}

// `frem` calls libm for each lane, and on a GPU it isn't exact. If the quotient's whole part fits
// the significand, then dividing gives that or one more, and a fused product leaves an exact rest.
llvm::Value* VectorBuilder::truncated_remainder(llvm::Value* a, llvm::Value* b) {
  if (register_bytes_ == kGpu) return call_math("fmod", {a, b});
  if (register_bytes_ == 16) return CreateFRem(a, b);
  llvm::Type* type = a->getType();
  llvm::Value* size = CreateUnaryIntrinsic(llvm::Intrinsic::fabs, a);
  llvm::Value* unit = CreateUnaryIntrinsic(llvm::Intrinsic::fabs, b);
  llvm::Value* times = CreateUnaryIntrinsic(llvm::Intrinsic::trunc, CreateFDiv(size, unit));
  llvm::Value* rest = multiply_add(CreateFNeg(times), unit, size);
  rest = CreateSelect(CreateFCmpOLT(rest, ConstantFP::get(type, 0)), CreateFAdd(rest, unit), rest);
  llvm::Value* quick = CreateCopySign(rest, a);
  llvm::Value* most = ConstantFP::get(type, std::ldexp(1.0, type->getFPMantissaWidth()));
  llvm::Value* exact = CreateAnd(CreateFCmpOLT(times, most), CreateFCmpORD(rest, rest));
  return when(CreateNot(CreateAndReduce(exact)), [&] { return CreateFRem(a, b); }, quick);
}

llvm::Value* VectorBuilder::when(llvm::Value* condition, llvm::function_ref<llvm::Value*()> body,
                                 llvm::Value* otherwise) {
  llvm::BasicBlock* before = GetInsertBlock();
  auto* then = llvm::BasicBlock::Create(getContext(), "", before->getParent());
  auto* after = llvm::BasicBlock::Create(getContext(), "", before->getParent());
  CreateCondBr(condition, then, after);
  SetInsertPoint(then);
  llvm::Value* value = body();
  llvm::BasicBlock* last = CreateBr(after)->getParent();
  SetInsertPoint(after);
  llvm::PHINode* result = CreatePHI(value->getType(), 2);
  result->addIncoming(otherwise, before);
  result->addIncoming(value, last);
  return result;
}

llvm::Value* VectorBuilder::call_libdevice(std::string_view name,
                                           llvm::ArrayRef<llvm::Value*> arguments) {
  llvm::Type* type = arguments[0]->getType()->getScalarType();
  const llvm::FunctionCallee function = GetInsertBlock()->getModule()->getOrInsertFunction(
      fmt::format("__nv_{}{}", name, type->isFloatTy() ? "f" : ""),
      llvm::FunctionType::get(type, llvm::SmallVector<llvm::Type*>(arguments.size(), type), false));
  llvm::SmallVector<llvm::Value*> scalars;
  for (llvm::Value* argument : arguments)
    scalars.push_back(CreateExtractElement(argument, std::uint64_t{0}));
  return splat(CreateCall(function, scalars));
}

llvm::Value* VectorBuilder::call_math(std::string_view name,
                                      llvm::ArrayRef<llvm::Value*> arguments) {
  if (register_bytes_ == kGpu) return call_libdevice(name, arguments);
  llvm::Type* element = arguments[0]->getType()->getScalarType();
  const unsigned native = 8 * register_bytes_ / element->getScalarSizeInBits();
  // The x86-64 vector ABI's letters for AVX-512, AVX2 and SSE.
  const char isa = register_bytes_ == 64 ? 'e' : register_bytes_ == 32 ? 'd' : 'b';
  llvm::Type* type = llvm::FixedVectorType::get(element, native);
  const llvm::FunctionCallee function = GetInsertBlock()->getModule()->getOrInsertFunction(
      fmt::format("_ZGV{}N{}{}_{}{}", isa, native, std::string(arguments.size(), 'v'), name,
                  element->isFloatTy() ? "f" : ""),
      llvm::FunctionType::get(type, llvm::SmallVector<llvm::Type*>(arguments.size(), type), false));

  llvm::SmallVector<llvm::Value*> parts;
  for (unsigned first = 0; first < lanes_; first += native) {
    llvm::SmallVector<int> picks;
    for (unsigned lane = 0; lane < native; ++lane) picks.push_back((first + lane) % lanes_);
    llvm::SmallVector<llvm::Value*> pieces;
    for (llvm::Value* argument : arguments) pieces.push_back(CreateShuffleVector(argument, picks));
    parts.push_back(CreateCall(function, pieces));
  }
  return slice(parts.size() == 1 ? parts[0] : llvm::concatenateVectors(*this, parts), 0, lanes_);
}

}  // namespace opchain::daemon
