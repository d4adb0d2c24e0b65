// The pointwise ops whose code is more than a few instructions.
#pragma once

#include "core/ops/promotion.h"
#include "daemon/compiler/vector_builder.h"

namespace opchain::daemon::formulas {

using Ir = llvm::Value*;

// An op's operands, promoted. 16-bit floats arrive as float32, and the result is rounded back.
struct Site {
  VectorBuilder& b;
  std::string_view name;
  llvm::SmallVector<Value, 3> operands;

  Ir operator[](std::size_t i) const { return operands[i].ir; }
  DType dtype() const { return operands.back().dtype; }
  unsigned bits() const { return 8 * item_size(dtype()); }
  bool real() const { return kind_of(dtype()) == Kind::kReal; }
  bool sign() const { return is_signed(dtype()); }
  Ir constant(double value) const { return b.constant(dtype(), value); }
  Ir as_integer(Ir value) const {
    return b.CreateBitCast(value, value->getType()->getWithNewType(b.getIntNTy(bits())));
  }
};

struct Division {
  Ir quotient;   // Rounded down.
  Ir remainder;  // With the divisor's sign.
};
Division divide(Site& x);

Ir integer_power(Site& x);
Ir real_power(Site& x);
Ir exponential(Site& x, Ir of);
Ir hyperbolic_tangent(Site& x);
Ir log_add_exp(Site& x);
Ir sigmoid(Site& x, Ir of);
Ir silu(Site& x);
Ir gelu(Site& x);
Ir gelu_tanh(Site& x);
Ir next_after(Site& x);
Ir threefry(Site& x);

}  // namespace opchain::daemon::formulas
