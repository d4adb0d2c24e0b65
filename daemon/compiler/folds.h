// The code that combines values in a reduction.
#pragma once

#include "daemon/compiler/vector_builder.h"

namespace opchain::daemon {

// What a fold has so far: scalars or vectors alike.
struct Partial {
  llvm::Value* value = nullptr;
  llvm::Value* position = nullptr;  // Null unless the fold finds positions.
};

class Combiner {
 public:
  Combiner(VectorBuilder& builder, Fold fold, DType dtype)
      : b_(builder), fold_(fold), dtype_(dtype) {}

  // The vector that leaves any other as it is.
  llvm::Value* identity() const;
  // A NaN beats every number, and `earlier` wins a tie.
  Partial combine(const Partial& earlier, const Partial& later) const;
  // The same, but the lesser position wins a tie, whichever has it.
  Partial combine_unordered(const Partial& one, const Partial& other) const;
  // Folds the lanes into a scalar by a fixed tree. Here the least position wins a tie.
  Partial combine_lanes(const Partial& lanes) const;

 private:
  llvm::Value* beats(llvm::Value* later, llvm::Value* earlier) const;

  VectorBuilder& b_;
  Fold fold_;
  DType dtype_;
};

}  // namespace opchain::daemon
