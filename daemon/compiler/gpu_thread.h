// The code by which one thread of a GPU finds its elements, and reads and writes them.
#pragma once

#include "daemon/compiler/gpu_spec.h"
#include "daemon/compiler/vector_builder.h"

namespace opchain::daemon {

// Its own values are scalars, in their dtypes' stored forms.
class GpuThread : public VectorBuilder {
 public:
  using Ir = llvm::Value*;
  using ByLane = llvm::SmallVector<Ir, 4>;

  // NVPTX's address spaces.
  static constexpr unsigned kGlobalMemory = 1;
  static constexpr unsigned kSharedMemory = 3;

  // A group of columns.
  struct Place {
    // By array, and of column 0.
    llvm::SmallVector<Ir> offsets;
    // The index into the axes of the columns' kind, but for the columns.
    Ir row = nullptr;
    Ir group = nullptr;
  };

  GpuThread(const GpuSpec& spec, llvm::Function* kernel);

  llvm::Type* index_type() { return spec_.wide ? getInt64Ty() : getInt32Ty(); }
  Ir index(std::uint64_t value) { return llvm::ConstantInt::get(index_type(), value); }
  // The low bytes of a word of the parameter, by default as an index.
  Ir word(std::size_t which, llvm::Type* type = nullptr);
  Ir special_register(llvm::Intrinsic::ID which);

  // A stack slot, which ends up in a register.
  llvm::AllocaInst* variable(llvm::Type* type);
  Ir read(llvm::AllocaInst* slot) { return CreateLoad(slot->getAllocatedType(), slot); }
  void when(Ir condition, llvm::function_ref<void()> then,
            llvm::function_ref<void()> otherwise = {});
  // Starts a counter at `first`, and while it is `wanted` runs `body`, which gives its next value.
  void loop(Ir first, llvm::function_ref<Ir(Ir)> wanted, llvm::function_ref<Ir(Ir)> body);

  Place locate_unit(Ir unit);
  Place locate_step(Place unit, Ir step);
  // It may be past the row's end, unless `lane` is 0.
  Ir column(const Place& place, unsigned lane);
  Ir has_column(Ir column) { return CreateICmpULT(column, word(GpuParameter::kColumns)); }
  // A lane past the row's end repeats lane 0, so that it touches no other thread's element.
  Ir offset(const Place& place, std::size_t array, unsigned lane);
  Ir address(std::size_t array, Ir offset);

  // The lanes of each input.
  llvm::SmallVector<ByLane> load_inputs(const Place& place);
  // `values` has the lanes of the arrays that follow the inputs.
  void store_outputs(const Place& place, llvm::ArrayRef<ByLane> values);

  Value from_stored(Ir scalar, DType dtype);
  Ir to_stored(Value value);

 private:
  Place locate(Place place, Ir position, std::size_t first_axis, std::size_t end_axis);
  Ir divide(Ir position, std::size_t axis);
  bool is_vector(std::size_t array) const;
  // Runs `access` for those of the arrays that may take vector accesses, saying whether they do.
  void by_alignment(const Place& place, std::size_t first_array, std::size_t end_array,
                    llvm::function_ref<void(std::size_t, bool)> access);
  llvm::FixedVectorType* access_type(DType dtype);
  Ir vector_address(const Place& place, std::size_t array, unsigned lane);
  ByLane load_lanes(const Place& place, std::size_t array);
  void store_lanes(const Place& place, std::size_t array, const ByLane& values);
  ByLane load_vector(const Place& place, std::size_t array);
  void store_vector(const Place& place, std::size_t array, const ByLane& values);

  const GpuSpec& spec_;
  const GpuParameter parameter_;
  llvm::Function* kernel_;
};

}  // namespace opchain::daemon
