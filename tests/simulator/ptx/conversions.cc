// `cvt`.
#include <cmath>
#include <limits>
#include <utility>

#include "decoder.h"
#include "precision.h"

namespace opchain::simulator {
namespace {

template <class To, class From>
To clamp_integer(From a) {
  using Limits = std::numeric_limits<To>;
  if (std::cmp_less(a, Limits::min())) return Limits::min();
  return std::cmp_greater(a, Limits::max()) ? Limits::max() : static_cast<To>(a);
}

template <class To, class From>
To clamp_float(From a, To for_nan) {
  using Limits = std::numeric_limits<To>;
  if (std::isnan(a)) return for_nan;
  if (a <= static_cast<From>(Limits::min())) return Limits::min();
  return a >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(a);
}

// Null unless the statement rounds to a whole number.
Handler take_whole_rounding(Statement& s, Type type) {
  return with_float(type, [&]<class T>(T) -> Handler {
    if (s.take("rni")) return lift([](T a) { return std::nearbyint(a); });
    if (s.take("rzi")) return lift([](T a) { return std::trunc(a); });
    if (s.take("rmi")) return lift([](T a) { return std::floor(a); });
    if (s.take("rpi")) return lift([](T a) { return std::ceil(a); });
    return nullptr;
  });
}

Handler between_integers(Type to, Type from, bool saturates) {
  return with_integer(to, [&]<class To>(To) {
    return with_integer(from, [&]<class From>(From) {
      return saturates ? lift([](From a) { return clamp_integer<To>(a); })
                       : lift([](From a) { return static_cast<To>(to_slot(a)); });
    });
  });
}

Handler to_integer(Type to, Type from) {
  return with_integer(to, [&]<class To>(To) {
    return with_float(from, []<class From>(From) {
      return lift([](From a, To for_nan) { return clamp_float(a, for_nan); });
    });
  });
}

Handler to_float(Type to, Type from) {
  return with_float(to, [&]<class To>(To) {
    const auto cast = []<class From>(From) {
      return lift([](From a) { return static_cast<To>(a); });
    };
    return from.floating() ? with_float(from, cast) : with_integer(from, cast);
  });
}

}  // namespace

bool decode_conversion(Decoder& decoder, Statement& s) {
  if (s.name != "cvt") return false;
  const Type to = s.type();
  const Type from = s.types.at(1);
  if (!to.floating() && !from.floating()) {
    decoder.emit(between_integers(to, from, s.take("sat")), s);
    return true;
  }

  Precision precision(decoder, s);
  const Handler whole = take_whole_rounding(s, from);
  const auto argument = [&](size_t operand) {
    if (!from.floating()) return s.slot(operand);
    const Slot value = precision.argument(from, s.slot(operand));
    return whole == nullptr ? value : decoder.compute(whole, {value});
  };
  if (!to.floating()) {
    // A NaN becomes 0, unless either type has 64 bits.
    const uint64_t for_nan = from.bits == 64 || to.bits == 64 ? uint64_t{1} << (to.bits - 1) : 0;
    decoder.emit(to_integer(to, from), {s.slot(0), argument(1), decoder.constant(for_nan)});
  } else if (to.lanes == 2) {
    const Slot high = decoder.temporary();
    const Slot low = decoder.temporary();
    precision.result(to, to_float(to, from), high, {argument(1)});
    precision.result(to, to_float(to, from), low, {argument(2)});
    precision.pack(s.slot(0), low, high);
  } else {
    precision.result(to, to_float(to, from), s.slot(0), {argument(1)});
  }
  return true;
}

}  // namespace opchain::simulator
