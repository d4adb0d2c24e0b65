#include "opchain/pointwise.h"

#include "client/src/ops/compose.h"

namespace opchain {

using detail::call;

Tensor add(Operand a, Operand b) { return call("add", {a, b}); }
Tensor subtract(Operand a, Operand b) { return call("subtract", {a, b}); }
Tensor multiply(Operand a, Operand b) { return call("multiply", {a, b}); }
Tensor divide(Operand a, Operand b) { return call("divide", {a, b}); }
Tensor floor_divide(Operand a, Operand b) { return call("floor_divide", {a, b}); }
Tensor remainder(Operand a, Operand b) { return call("remainder", {a, b}); }
Tensor negative(Operand x) { return call("negative", {x}); }
Tensor sign(Operand x) { return call("sign", {x}); }
Tensor abs(Operand x) { return call("abs", {x}); }
Tensor ceil(Operand x) { return call("ceil", {x}); }
Tensor floor(Operand x) { return call("floor", {x}); }
Tensor round(Operand x) { return call("round", {x}); }
Tensor trunc(Operand x) { return call("trunc", {x}); }
Tensor relu(Operand x) { return call("relu", {x}); }
Tensor square(Operand x) { return call("square", {x}); }
Tensor maximum(Operand a, Operand b) { return call("maximum", {a, b}); }
Tensor minimum(Operand a, Operand b) { return call("minimum", {a, b}); }
Tensor clip(Operand x, Operand low, Operand high) { return call("clip", {x, low, high}); }
Tensor equal(Operand a, Operand b) { return call("equal", {a, b}); }
Tensor not_equal(Operand a, Operand b) { return call("not_equal", {a, b}); }
Tensor less(Operand a, Operand b) { return call("less", {a, b}); }
Tensor less_equal(Operand a, Operand b) { return call("less_equal", {a, b}); }
Tensor greater(Operand a, Operand b) { return call("greater", {a, b}); }
Tensor greater_equal(Operand a, Operand b) { return call("greater_equal", {a, b}); }
Tensor logical_and(Operand a, Operand b) { return call("logical_and", {a, b}); }
Tensor logical_or(Operand a, Operand b) { return call("logical_or", {a, b}); }
Tensor logical_xor(Operand a, Operand b) { return call("logical_xor", {a, b}); }
Tensor logical_not(Operand x) { return call("logical_not", {x}); }
Tensor bitwise_and(Operand a, Operand b) { return call("bitwise_and", {a, b}); }
Tensor bitwise_or(Operand a, Operand b) { return call("bitwise_or", {a, b}); }
Tensor bitwise_xor(Operand a, Operand b) { return call("bitwise_xor", {a, b}); }
Tensor bitwise_invert(Operand x) { return call("bitwise_invert", {x}); }
Tensor bitwise_left_shift(Operand a, Operand b) { return call("bitwise_left_shift", {a, b}); }
Tensor bitwise_right_shift(Operand a, Operand b) { return call("bitwise_right_shift", {a, b}); }
Tensor isfinite(Operand x) { return call("isfinite", {x}); }
Tensor isinf(Operand x) { return call("isinf", {x}); }
Tensor isnan(Operand x) { return call("isnan", {x}); }
Tensor signbit(Operand x) { return call("signbit", {x}); }
Tensor where(Operand condition, Operand a, Operand b) { return call("where", {condition, a, b}); }
Tensor sqrt(Operand x) { return call("sqrt", {x}); }
Tensor rsqrt(Operand x) { return call("rsqrt", {x}); }
Tensor exp(Operand x) { return call("exp", {x}); }
Tensor expm1(Operand x) { return call("expm1", {x}); }
Tensor log(Operand x) { return call("log", {x}); }
Tensor log1p(Operand x) { return call("log1p", {x}); }
Tensor log2(Operand x) { return call("log2", {x}); }
Tensor log10(Operand x) { return call("log10", {x}); }
Tensor sin(Operand x) { return call("sin", {x}); }
Tensor cos(Operand x) { return call("cos", {x}); }
Tensor tan(Operand x) { return call("tan", {x}); }
Tensor asin(Operand x) { return call("asin", {x}); }
Tensor acos(Operand x) { return call("acos", {x}); }
Tensor atan(Operand x) { return call("atan", {x}); }
Tensor sinh(Operand x) { return call("sinh", {x}); }
Tensor cosh(Operand x) { return call("cosh", {x}); }
Tensor tanh(Operand x) { return call("tanh", {x}); }
Tensor asinh(Operand x) { return call("asinh", {x}); }
Tensor acosh(Operand x) { return call("acosh", {x}); }
Tensor atanh(Operand x) { return call("atanh", {x}); }
Tensor erf(Operand x) { return call("erf", {x}); }
Tensor sigmoid(Operand x) { return call("sigmoid", {x}); }
Tensor silu(Operand x) { return call("silu", {x}); }
Tensor gelu(Operand x) { return call("gelu", {x}); }
Tensor gelu_tanh(Operand x) { return call("gelu_tanh", {x}); }
Tensor atan2(Operand a, Operand b) { return call("atan2", {a, b}); }
Tensor hypot(Operand a, Operand b) { return call("hypot", {a, b}); }
Tensor logaddexp(Operand a, Operand b) { return call("logaddexp", {a, b}); }
Tensor copysign(Operand a, Operand b) { return call("copysign", {a, b}); }
Tensor nextafter(Operand a, Operand b) { return call("nextafter", {a, b}); }

Tensor pow(Operand a, Operand b) {
  // The same result for a tenth of the work.
  using detail::Access;
  if (Access::tensor(a) != nullptr && Access::tensor(b) == nullptr &&
      convert<double>(Access::scalar(b)) == 2) {
    const TensorSpec* const base = Access::state(*Access::tensor(a))->known_spec();
    if (base != nullptr && kind_of(base->dtype) >= kind_of(Access::scalar(b))) return square(a);
  }
  return call("pow", {a, b});
}

Tensor positive(Operand x) { return call("copy", {x}); }
Tensor reciprocal(Operand x) { return divide(1, x); }

Tensor astype(Operand x, DType dtype) { return call("astype", {x}, {.dtype = dtype}); }
Tensor copy(const Tensor& x) { return call("copy", {x}); }

}  // namespace opchain
