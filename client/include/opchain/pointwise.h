// Ops on each element, with broadcasting. The worker fuses runs of them.
#pragma once

#include "opchain/operand.h"

namespace opchain {

Tensor add(Operand a, Operand b);
Tensor subtract(Operand a, Operand b);
Tensor multiply(Operand a, Operand b);
Tensor divide(Operand a, Operand b);
Tensor floor_divide(Operand a, Operand b);
Tensor remainder(Operand a, Operand b);
Tensor pow(Operand a, Operand b);
Tensor negative(Operand x);
Tensor sign(Operand x);
Tensor abs(Operand x);
Tensor ceil(Operand x);
Tensor floor(Operand x);
Tensor round(Operand x);
Tensor trunc(Operand x);
Tensor relu(Operand x);
Tensor square(Operand x);
Tensor maximum(Operand a, Operand b);
Tensor minimum(Operand a, Operand b);
Tensor clip(Operand x, Operand low, Operand high);
Tensor equal(Operand a, Operand b);
Tensor not_equal(Operand a, Operand b);
Tensor less(Operand a, Operand b);
Tensor less_equal(Operand a, Operand b);
Tensor greater(Operand a, Operand b);
Tensor greater_equal(Operand a, Operand b);
Tensor logical_and(Operand a, Operand b);
Tensor logical_or(Operand a, Operand b);
Tensor logical_xor(Operand a, Operand b);
Tensor logical_not(Operand x);
Tensor bitwise_and(Operand a, Operand b);
Tensor bitwise_or(Operand a, Operand b);
Tensor bitwise_xor(Operand a, Operand b);
Tensor bitwise_invert(Operand x);
Tensor bitwise_left_shift(Operand a, Operand b);
Tensor bitwise_right_shift(Operand a, Operand b);
Tensor isfinite(Operand x);
Tensor isinf(Operand x);
Tensor isnan(Operand x);
Tensor signbit(Operand x);
Tensor where(Operand condition, Operand a, Operand b);
Tensor sqrt(Operand x);
Tensor rsqrt(Operand x);
Tensor exp(Operand x);
Tensor expm1(Operand x);
Tensor log(Operand x);
Tensor log1p(Operand x);
Tensor log2(Operand x);
Tensor log10(Operand x);
Tensor sin(Operand x);
Tensor cos(Operand x);
Tensor tan(Operand x);
Tensor asin(Operand x);
Tensor acos(Operand x);
Tensor atan(Operand x);
Tensor sinh(Operand x);
Tensor cosh(Operand x);
Tensor tanh(Operand x);
Tensor asinh(Operand x);
Tensor acosh(Operand x);
Tensor atanh(Operand x);
Tensor erf(Operand x);
Tensor sigmoid(Operand x);
Tensor silu(Operand x);
Tensor gelu(Operand x);
Tensor gelu_tanh(Operand x);
Tensor atan2(Operand a, Operand b);
Tensor hypot(Operand a, Operand b);
Tensor logaddexp(Operand a, Operand b);
Tensor copysign(Operand a, Operand b);
Tensor nextafter(Operand a, Operand b);
Tensor positive(Operand x);
Tensor reciprocal(Operand x);

Tensor astype(Operand x, DType dtype);
// A row-major tensor that shares no memory with x: it lets the base of a small view go.
Tensor copy(const Tensor& x);

inline Tensor operator+(Operand a, Operand b) { return add(a, b); }
inline Tensor operator-(Operand a, Operand b) { return subtract(a, b); }
inline Tensor operator*(Operand a, Operand b) { return multiply(a, b); }
// True division, also of integers.
inline Tensor operator/(Operand a, Operand b) { return divide(a, b); }
inline Tensor operator%(Operand a, Operand b) { return remainder(a, b); }
inline Tensor operator-(Operand x) { return negative(x); }
inline Tensor operator&(Operand a, Operand b) { return bitwise_and(a, b); }
inline Tensor operator|(Operand a, Operand b) { return bitwise_or(a, b); }
inline Tensor operator^(Operand a, Operand b) { return bitwise_xor(a, b); }
inline Tensor operator~(Operand x) { return bitwise_invert(x); }
inline Tensor operator==(Operand a, Operand b) { return equal(a, b); }
inline Tensor operator!=(Operand a, Operand b) { return not_equal(a, b); }
inline Tensor operator<(Operand a, Operand b) { return less(a, b); }
inline Tensor operator<=(Operand a, Operand b) { return less_equal(a, b); }
inline Tensor operator>(Operand a, Operand b) { return greater(a, b); }
inline Tensor operator>=(Operand a, Operand b) { return greater_equal(a, b); }

// `x += y` is `x = x + y`, and other handles keep the old values. If there are none, it runs in
// place.
inline Tensor& operator+=(Tensor& x, Operand y) { return x = add(std::move(x), y); }
inline Tensor& operator-=(Tensor& x, Operand y) { return x = subtract(std::move(x), y); }
inline Tensor& operator*=(Tensor& x, Operand y) { return x = multiply(std::move(x), y); }
inline Tensor& operator/=(Tensor& x, Operand y) { return x = divide(std::move(x), y); }

}  // namespace opchain
