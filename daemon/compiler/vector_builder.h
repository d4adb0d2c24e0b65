// LLVM IR for vectors of one dtype: types, conversions, memory access and math calls.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <string_view>

#include "daemon/compiler/kernel_spec.h"

namespace opchain::daemon {

// A vector in its dtype's stored form, except that bool has 1 bit. A 16-bit float is its bits.
struct Value {
  llvm::Value* ir = nullptr;
  DType dtype = DType::kBool;
};

// The lanes of one step along a row.
struct Lanes {
  llvm::Value* column;  // Of the first lane.
  llvm::Value* count;   // These two are null if every lane is within the row.
  llvm::Value* mask;
};

// One row of an operand.
struct Row {
  llvm::Value* data;
  llvm::Value* column_stride;
  DType dtype;
  Stride stride;
  // From a vector's address to what should be prefetched with it. See VectorBuilder::look_ahead().
  llvm::Value* ahead = nullptr;
};

class VectorBuilder : public llvm::IRBuilder<> {
 public:
  // A GPU's thread has no vector registers. Its builder has one lane, and doesn't load or store.
  static constexpr unsigned kGpu = 0;

  // `register_bytes` is the width of the target's vector registers: 16, 32, 64 or kGpu.
  VectorBuilder(llvm::BasicBlock* block, unsigned lanes, unsigned register_bytes)
      : IRBuilder(block), lanes_(lanes), register_bytes_(register_bytes) {}

  unsigned lanes() const { return lanes_; }
  llvm::Type* stored_type(DType dtype);
  llvm::VectorType* vector_type(DType dtype);
  llvm::Value* splat(llvm::Value* scalar) { return CreateVectorSplat(lanes_, scalar); }
  // For a dtype other than the 16-bit floats.
  llvm::Value* constant(DType dtype, double value);
  // 0, 1, 2 and so on, as int32.
  llvm::Value* lane_numbers() { return CreateStepVector(vector_type(DType::kInt32)); }
  llvm::Value* slice(llvm::Value* vector, unsigned first, unsigned count);

  // What astype does. A conversion rounds once.
  Value convert(Value value, DType to);

  // Row::ahead, for the row of this number in a block that is so many columns wide.
  llvm::Value* look_ahead(const Row& row, llvm::Value* number, llvm::Value* row_stride,
                          llvm::Value* columns);
  // Lanes past the row's end touch no memory outside it, and load some harmless value.
  Value load(const Row& row, const Lanes& lanes);
  void store(Value value, const Row& row, const Lanes& lanes);

  // What `body` gives if `condition`, a scalar, holds. Otherwise that isn't run.
  llvm::Value* when(llvm::Value* condition, llvm::function_ref<llvm::Value*()> body,
                    llvm::Value* otherwise);

  // A function of libm, by its name for double. It always runs the same vector code, however many
  // lanes there are, because libmvec's variants don't agree in the last bit.
  llvm::Value* call_math(std::string_view name, llvm::ArrayRef<llvm::Value*> arguments);
  // C's fmod, which is exact.
  llvm::Value* truncated_remainder(llvm::Value* a, llvm::Value* b);

  // For a formula's own steps, never for a user's: it rounds once where the processor can.
  llvm::Value* multiply_add(llvm::Value* a, llvm::Value* b, llvm::Value* c) {
    if (register_bytes_ == 16) return CreateFAdd(CreateFMul(a, b), c);
    return CreateIntrinsic(llvm::Intrinsic::fma, {a->getType()}, {a, b, c});
  }

  // Makes the kernel report its op's integer_fault if any lane of `where` is set.
  void fault(llvm::Value* where) { faults_ = faults_ ? CreateOr(faults_, where) : where; }
  // The lanes that have faulted since the last call, or null if none can have.
  llvm::Value* take_faults() { return std::exchange(faults_, nullptr); }

 private:
  llvm::Value* widen_half(Value half);
  llvm::Value* narrow_to_half(Value value, DType to);
  llvm::Value* round_to_odd_float(llvm::Value* wide);
  llvm::Value* saturate(Value real, DType to);
  llvm::Value* call_libdevice(std::string_view name, llvm::ArrayRef<llvm::Value*> arguments);
  void prefetch(const Row& row, const Lanes& lanes);
  llvm::Value* vector_address(const Row& row, const Lanes& lanes);
  llvm::Value* lane_address(const Row& row, const Lanes& lanes, unsigned lane);

  unsigned lanes_;
  unsigned register_bytes_;
  llvm::Value* faults_ = nullptr;
};

}  // namespace opchain::daemon
