// The gradient rules of the pointwise ops. Each is written with ops that have rules themselves, and
// gives a finite share wherever the op has a finite subgradient.
#include <algorithm>
#include <numbers>

#include "client/src/graph/backward.h"
#include "client/src/ops/compose.h"

namespace opchain::detail {
namespace {

namespace constants = std::numbers;

Tensor none(const Site& /*site*/) { return {}; }
Tensor whole(const Site& s) { return s.g; }

// x to the power of 0 is flat even at 0, and so is 0 to any power.
Tensor power(const Site& s) {
  const Tensor base = s.tensor(0);
  const Tensor exponent = s.tensor(1);
  const Tensor of_zero = base == 0;
  if (s.at == 1) return s.g * (where(of_zero, 0, s.y) * log(where(of_zero, 1, base)));
  return s.g * (exponent * pow(base, where(of_zero & (exponent == 0), 1, exponent) - 1));
}

// Equal operands get half each.
template <Tensor (*kWins)(Operand, Operand)>
Tensor extreme(const Site& s) {
  const Operand other = s[1 - s.at];
  return where(s.input() == other, s.g * 0.5, where(kWins(s.input(), other), s.g, 0));
}

// At a bound, x gets all.
Tensor clipped(const Site& s) {
  const Tensor x = s.tensor(0);
  const Tensor capped = maximum(x, s[1]) > s[2];
  if (s.at == 2) return where(capped, s.g, 0);
  return where(capped, 0, where(s.at == 0 ? x >= s[1] : x < s[1], s.g, 0));
}

Tensor selected(const Site& s) {
  if (s.at == 0) return {};
  const Tensor chosen = s.inputs[0] ? s.inputs[0] : as_tensor(s[0], DType::kBool, s.g.device());
  return s.at == 1 ? where(chosen, s.g, 0) : where(chosen, 0, s.g);
}

Tensor one_less_square(const Tensor& x) { return (1 - x) * (1 + x); }

// Past this an activation's slope is 0 or 1 to the last bit, and an infinity would make it NaN.
Tensor tamed(const Tensor& x) { return clip(x, -1000, 1000); }

Tensor silu_rule(const Site& s) {
  const Tensor x = tamed(s.input());
  const Tensor gate = sigmoid(x);
  return s.g * (gate * (1 + (x * (1 - gate))));
}

Tensor gelu_rule(const Site& s) {
  const Tensor x = tamed(s.input());
  const Tensor density = exp(square(x) * -0.5) * (constants::inv_sqrtpi / constants::sqrt2);
  return s.g * ((0.5 * (1 + erf(x / constants::sqrt2))) + (x * density));
}

Tensor gelu_tanh_rule(const Site& s) {
  constexpr double kScale = 2 * constants::sqrt2 * constants::inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  const Tensor x = tamed(s.input());
  const Tensor squared = square(x);
  const Tensor gate = sigmoid(x * (kScale + (squared * (kScale * kCubic))));
  return s.g * (gate * (1 + (x * (1 - gate) * (kScale + (squared * (3 * kScale * kCubic))))));
}

Tensor nonzero_or_one(const Tensor& x) { return where(x == 0, 1, x); }

Tensor angle(const Site& s) {
  const Tensor radius = nonzero_or_one(hypot(s[0], s[1]));
  const Tensor share = s.g * (s[1 - s.at] / radius / radius);
  return s.at == 0 ? share : -share;
}

Tensor log_add_exp(const Site& s) {
  const Operand other = s[1 - s.at];
  const Tensor same_infinity = logical_and(isinf(s.input()), s.input() == other);
  return s.g * sigmoid(where(same_infinity, 0, s.input() - other));
}

// clang-format off
constexpr NamedRule kRules[] = {
    {"add", whole}, {"astype", whole}, {"copy", whole},
    {"ceil", none}, {"floor", none}, {"floor_divide", none}, {"round", none}, {"sign", none},
    {"trunc", none},
    {"subtract", [](const Site& s) { return s.at == 0 ? s.g : -s.g; }},
    {"multiply", [](const Site& s) { return s.g * s[1 - s.at]; }},
    {"divide", [](const Site& s) { return s.at == 0 ? s.g / s[1] : -(s.g * s.y) / s[1]; }},
    {"remainder", [](const Site& s) { return s.at == 0 ? s.g : -s.g * floor_divide(s[0], s[1]); }},
    {"pow", power},
    {"negative", [](const Site& s) { return -s.g; }},
    {"abs", [](const Site& s) { return s.g * sign(s[0]); }},
    {"relu", [](const Site& s) { return where(s.y > 0, s.g, 0); }},
    {"square", [](const Site& s) { return s.g * (s.input() + s.input()); }},
    {"maximum", extreme<greater>},
    {"minimum", extreme<less>},
    {"clip", clipped},
    {"where", selected},
    {"sqrt", [](const Site& s) { return s.g / (s.y + s.y); }},
    {"rsqrt", [](const Site& s) { return s.g * (s.y * -0.5 / s[0]); }},
    {"exp", [](const Site& s) { return s.g * s.y; }},
    {"expm1", [](const Site& s) { return s.g * exp(s[0]); }},
    {"log", [](const Site& s) { return s.g / s[0]; }},
    {"log1p", [](const Site& s) { return s.g / (s.input() + 1); }},
    {"log2", [](const Site& s) { return s.g / (s.input() * constants::ln2); }},
    {"log10", [](const Site& s) { return s.g / (s.input() * constants::ln10); }},
    {"sin", [](const Site& s) { return s.g * cos(s[0]); }},
    {"cos", [](const Site& s) { return -s.g * sin(s[0]); }},
    {"tan", [](const Site& s) { return s.g * (1 + square(s.y)); }},
    {"asin", [](const Site& s) { return s.g * rsqrt(one_less_square(s.input())); }},
    {"acos", [](const Site& s) { return -s.g * rsqrt(one_less_square(s.input())); }},
    {"atan", [](const Site& s) { return s.g / (1 + square(s[0])); }},
    {"sinh", [](const Site& s) { return s.g * cosh(s[0]); }},
    {"cosh", [](const Site& s) { return s.g * sinh(s[0]); }},
    {"tanh", [](const Site& s) { return s.g * one_less_square(s.y); }},
    {"asinh", [](const Site& s) { return s.g / hypot(s[0], 1); }},
    {"acosh", [](const Site& s) { return s.g * rsqrt(s.input() - 1) * rsqrt(s.input() + 1); }},
    {"atanh", [](const Site& s) { return s.g / one_less_square(s.input()); }},
    {"erf", [](const Site& s) { return s.g * (exp(-square(s[0])) * (2 * constants::inv_sqrtpi)); }},
    {"sigmoid", [](const Site& s) { return s.g * (s.y * (1 - s.y)); }},
    {"silu", silu_rule},
    {"gelu", gelu_rule},
    {"gelu_tanh", gelu_tanh_rule},
    {"atan2", angle},
    {"hypot", [](const Site& s) { return s.g * (s.input() / nonzero_or_one(s.y)); }},
    {"logaddexp", log_add_exp},
    {"copysign", [](const Site& s) { return s.at == 0 ? s.g * (sign(s[0]) * sign(s.y)) : Tensor(); }},
    {"nextafter", [](const Site& s) { return s.at == 0 ? s.g : Tensor(); }},
};
// clang-format on

}  // namespace

std::span<const NamedRule> pointwise_gradients() { return kRules; }

}  // namespace opchain::detail
