// Arithmetic on floating-point numbers. The approximate instructions are as exact as the host's
// functions, and so more exact than a GPU's.
#include <cmath>

#include "decoder.h"
#include "precision.h"

namespace opchain::simulator {
namespace {

// Both pass over a NaN, and put -0 below +0.
template <class T>
T smaller(T a, T b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

template <class T>
T larger(T a, T b) {
  return std::isnan(b) || a > b || (a == b && !std::signbit(a)) ? a : b;
}

template <class T>
Handler extremum(Statement& s) {
  if (!s.take("NaN")) {
    return s.name == "min" ? lift([](T a, T b) { return smaller(a, b); })
                           : lift([](T a, T b) { return larger(a, b); });
  }
  return s.name == "min"
             ? lift([](T a, T b) { return std::isunordered(a, b) ? a + b : smaller(a, b); })
             : lift([](T a, T b) { return std::isunordered(a, b) ? a + b : larger(a, b); });
}

template <class T>
Handler arithmetic(Statement& s) {
  const std::string_view name = s.name;
  if (name == "add") return lift([](T a, T b) { return a + b; });
  if (name == "sub") return lift([](T a, T b) { return a - b; });
  if (name == "mul") return lift([](T a, T b) { return a * b; });
  if (name == "div") return lift([](T a, T b) { return a / b; });
  if (name == "fma" || name == "mad") return lift([](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "min" || name == "max") return extremum<T>(s);
  if (name == "neg") return lift([](T a) { return -a; });
  if (name == "abs") return lift([](T a) { return std::fabs(a); });
  if (name == "rcp") return lift([](T a) { return 1 / a; });
  if (name == "sqrt") return lift([](T a) { return std::sqrt(a); });
  if (name == "rsqrt") return lift([](T a) { return static_cast<T>(1 / std::sqrt(double{a})); });
  if (name == "ex2") return lift([](T a) { return std::exp2(a); });
  if (name == "lg2") return lift([](T a) { return std::log2(a); });
  if (name == "sin") return lift([](T a) { return std::sin(a); });
  if (name == "cos") return lift([](T a) { return std::cos(a); });
  if (name == "tanh") return lift([](T a) { return std::tanh(a); });
  return nullptr;
}

template <class T>
Handler classification(Statement& s) {
  if (s.take("finite")) return lift([](T a) { return std::isfinite(a); });
  if (s.take("infinite")) return lift([](T a) { return std::isinf(a); });
  if (s.take("number")) return lift([](T a) { return !std::isnan(a); });
  if (s.take("notanumber")) return lift([](T a) { return std::isnan(a); });
  if (s.take("normal")) return lift([](T a) { return a == 0 || std::isnormal(a); });
  if (s.take("subnormal")) return lift([](T a) { return std::fpclassify(a) == FP_SUBNORMAL; });
  return nullptr;
}

}  // namespace

bool decode_floating(Decoder& decoder, Statement& s) {
  if (s.types.empty() || !s.type().floating()) return false;
  const Type type = s.type();
  if (s.name == "testp") {
    decoder.emit(with_float(type, [&]<class T>(T) { return classification<T>(s); }), s);
    return true;
  }
  if (s.name == "copysign") {
    // The sign is that of the first argument.
    decoder.emit(
        lift([](uint64_t a, uint64_t b, uint64_t sign) { return (a & sign) | (b & ~sign); }),
        {s.slot(0), s.slot(1), s.slot(2), decoder.constant(uint64_t{1} << (type.bits - 1))});
    return true;
  }
  const Handler handler = with_float(type, [&]<class T>(T) { return arithmetic<T>(s); });
  if (handler == nullptr) return false;

  s.take_any({"approx", "full"});
  Precision precision(decoder, s);
  std::array<Slot, 2> results{s.slot(0)};
  if (type.lanes == 2) results = {decoder.temporary(), decoder.temporary()};
  for (uint32_t lane = 0; lane < type.lanes; ++lane) {
    std::array<Slot, 3> arguments{};
    for (size_t i = 1; i < s.operands.size(); ++i) {
      arguments.at(i - 1) = precision.argument(type, s.slot(i), lane);
    }
    precision.result(type, handler, results[lane], arguments);
  }
  if (type.lanes == 2) precision.pack(s.slot(0), results[0], results[1]);
  return true;
}

}  // namespace opchain::simulator
