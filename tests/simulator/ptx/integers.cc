// Arithmetic on integers.
#include <algorithm>

#include "decoder.h"

namespace opchain::simulator {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

template <class T>
constexpr int kUntyped = sizeof(T) * 8;

// The whole product, extended as T's sign demands.
template <class T>
Uint128 product(T a, T b) {
  return static_cast<Uint128>(Int128{a}) * static_cast<Uint128>(Int128{b});
}

// Division by zero does not trap on a GPU, and its result is unspecified.
template <class T>
T quotient(T a, T b) {
  if (b == 0) return static_cast<T>(kPoison);
  if (std::is_signed_v<T> && b == static_cast<T>(-1)) return static_cast<T>(-to_slot(a));
  return static_cast<T>(a / b);
}

template <class T>
T modulus(T a, T b) {
  if (b == 0) return static_cast<T>(kPoison);
  return static_cast<T>(to_slot(a) - to_slot(quotient(a, b)) * to_slot(b));
}

// The low bits of a sum or a product are the same at every width, and the rest are never read.
Handler multiplication(Statement& s) {
  if (s.take("lo")) return lift([](uint64_t a, uint64_t b, uint64_t c) { return a * b + c; });
  return with_integer(s.type(), [&]<class T>(T) -> Handler {
    if (s.take("wide"))
      return lift([](T a, T b, uint64_t c) { return to_slot(a) * to_slot(b) + c; });
    if (!s.take("hi")) return nullptr;
    return lift([](T a, T b, uint64_t c) {
      return static_cast<uint64_t>(product(a, b) >> kUntyped<T>) + c;
    });
  });
}

// Slot 3 is the carry that comes in, and slot 4 the one that goes out.
template <class T, bool Subtract>
const Instruction* add_with_carry(const Instruction* self, uint64_t* frame, Thread& /*thread*/) {
  const Uint128 a = from_slot<T>(frame[self->slots[1]]);
  const Uint128 b = Uint128{from_slot<T>(frame[self->slots[2]])} + frame[self->slots[3]];
  const Uint128 result = Subtract ? a - b : a + b;
  frame[self->slots[0]] = static_cast<T>(result);
  frame[self->slots[4]] = static_cast<uint64_t>(result >> kUntyped<T>) & 1;
  return self + 1;
}

void decode_carrying(Decoder& decoder, Statement& s, bool carry_out) {
  Slot a = s.slot(1);
  Slot b = s.slot(2);
  if (s.name.starts_with("mad")) {
    a = decoder.compute(multiplication(s), {a, b, decoder.constant(0)});
    b = s.slot(3);
  }
  const bool wide = s.type().bits == 64;
  Handler handler = wide ? add_with_carry<uint64_t, false> : add_with_carry<uint32_t, false>;
  if (s.name.starts_with("sub")) {
    handler = wide ? add_with_carry<uint64_t, true> : add_with_carry<uint32_t, true>;
  }
  decoder.emit(handler, {s.slot(0), a, b, s.name.ends_with('c') ? kCarry : decoder.constant(0),
                         carry_out ? kCarry : kDiscard});
}

Handler plain(const Statement& s) {
  if (s.name == "add") return lift([](uint64_t a, uint64_t b) { return a + b; });
  if (s.name == "sub") return lift([](uint64_t a, uint64_t b) { return a - b; });
  if (s.name == "neg") return lift([](uint64_t a) { return -a; });
  return with_integer(s.type(), [&]<class T>(T) -> Handler {
    if (s.name == "div") return lift([](T a, T b) { return quotient(a, b); });
    if (s.name == "rem") return lift([](T a, T b) { return modulus(a, b); });
    if (s.name == "min") return lift([](T a, T b) { return std::min(a, b); });
    if (s.name == "max") return lift([](T a, T b) { return std::max(a, b); });
    if (s.name == "abs") return lift([](T a) { return a > 0 ? to_slot(a) : -to_slot(a); });
    return nullptr;
  });
}

}  // namespace

bool decode_integer(Decoder& decoder, Statement& s) {
  if (s.types.empty() || s.type().floating()) return false;
  const bool carry_out = s.take("cc");
  if (carry_out || s.name == "addc" || s.name == "subc" || s.name == "madc") {
    decode_carrying(decoder, s, carry_out);
  } else if (s.name == "mul" || s.name == "mad") {
    const Slot addend = s.name == "mad" ? s.slot(3) : decoder.constant(0);
    decoder.emit(multiplication(s), {s.slot(0), s.slot(1), s.slot(2), addend});
  } else if (const Handler handler = plain(s)) {
    decoder.emit(handler, s);
  } else {
    return false;
  }
  return true;
}

}  // namespace opchain::simulator
