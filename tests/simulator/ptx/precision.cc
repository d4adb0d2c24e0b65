#include "precision.h"

#include <algorithm>
#include <cfenv>
#include <cmath>

namespace opchain::simulator {
namespace {

constexpr double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

// A format of 16 bits, of which `Fraction` follow the exponent.
template <int Fraction>
struct Half {
  static constexpr int kBias = (1 << (14 - Fraction)) - 1;
  static constexpr int kInfinity = 0x7fff >> Fraction << Fraction;

  static double widen(uint16_t bits) {
    const int magnitude = bits & 0x7fff;
    if (magnitude > kInfinity) return NAN;
    const int exponent = std::max(magnitude >> Fraction, 1);
    const int units = magnitude - ((exponent - 1) << Fraction);
    const double value =
        magnitude == kInfinity ? HUGE_VAL : units * power_of_two(exponent - kBias - Fraction);
    return bits >= 0x8000 ? -value : value;
  }

  // Rounds in the host's current mode.
  static uint16_t narrow(double value) {
    if (std::isnan(value)) return 0x7fff;
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isinf(value)) return sign | kInfinity;
    // Anything larger rounds as this does: to infinity, or in a mode that forbids that, to the
    // largest finite value.
    constexpr double kLimit = power_of_two(kBias + 1) - power_of_two(kBias - 40);
    value = std::clamp(value, -kLimit, kLimit);
    const int exponent =
        std::max(static_cast<int>(std::bit_cast<uint64_t>(value) >> 52 & 0x7ff) - 1023, 1 - kBias);
    const auto units =
        static_cast<int>(std::fabs(std::nearbyint(value * power_of_two(Fraction - exponent))));
    return sign | (((exponent + kBias - 1) << Fraction) + units);
  }
};

using Float16 = Half<10>;
using BrainFloat16 = Half<7>;

const Instruction* set_rounding(const Instruction* self, uint64_t* /*frame*/, Thread& /*thread*/) {
  std::fesetround(self->offset);
  return self + 1;
}

int take_rounding(Statement& statement) {
  if (statement.take("rz")) return FE_TOWARDZERO;
  if (statement.take("rm")) return FE_DOWNWARD;
  if (statement.take("rp")) return FE_UPWARD;
  statement.take("rn");
  return FE_TONEAREST;
}

}  // namespace

Precision::Precision(Decoder& decoder, Statement& statement)
    : decoder_(decoder),
      rounding_(take_rounding(statement)),
      flushes_(statement.take("ftz")),
      saturates_(statement.take("sat")),
      rectifies_(statement.take("relu")) {}

void Precision::flush(Type type, Slot target, Slot source) {
  uint64_t exponent = type.kind == Type::Kind::kBrainFloat ? 0x7f80 : 0x7c00;
  if (type.bits == 32) exponent = 0x7f80'0000;
  if (type.bits == 64) exponent = 0x7ff0'0000'0000'0000;
  decoder_.emit(
      lift([](uint64_t a, uint64_t mask, uint64_t sign) { return (a & mask) == 0 ? a & sign : a; }),
      {target, source, decoder_.constant(exponent),
       decoder_.constant(uint64_t{1} << (type.bits - 1))});
}

Slot Precision::argument(Type type, Slot slot, uint32_t lane) {
  if (lane == 1) slot = decoder_.compute(lift([](uint32_t a) { return a >> 16; }), {slot});
  if (flushes_) {
    const Slot source = std::exchange(slot, decoder_.temporary());
    flush(type, slot, source);
  }
  if (!type.half()) return slot;
  return decoder_.compute(type.kind == Type::Kind::kFloat
                              ? lift([](uint16_t a) { return Float16::widen(a); })
                              : lift([](uint16_t a) { return BrainFloat16::widen(a); }),
                          {slot});
}

void Precision::result(Type type, Handler handler, Slot target,
                       const std::array<Slot, 3>& arguments) {
  if (rounding_ != FE_TONEAREST) decoder_.emit(set_rounding).offset = rounding_;
  decoder_.emit(handler, {target, arguments[0], arguments[1], arguments[2]});
  if (saturates_ || rectifies_) {
    const Handler clamp = with_float(type, [&]<class T>(T) {
      return saturates_ ? lift([](T a) { return a > 0 ? std::min(a, T{1}) : T{0}; })
                        : lift([](T a) { return a < 0 ? T{0} : a; });
    });
    decoder_.emit(clamp, {target, target});
  }
  if (type.half()) {
    decoder_.emit(type.kind == Type::Kind::kFloat
                      ? lift([](double a) { return Float16::narrow(a); })
                      : lift([](double a) { return BrainFloat16::narrow(a); }),
                  {target, target});
  }
  if (rounding_ != FE_TONEAREST) decoder_.emit(set_rounding).offset = FE_TONEAREST;
  if (flushes_) flush(type, target, target);
}

void Precision::pack(Slot target, Slot low, Slot high) {
  decoder_.emit(lift([](uint16_t a, uint16_t b) { return uint32_t{b} << 16 | a; }),
                {target, low, high});
}

}  // namespace opchain::simulator
