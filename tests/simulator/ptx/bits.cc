// Moves, logic, shifts and fields of bits.
#include <algorithm>

#include "decoder.h"

namespace opchain::simulator {
namespace {

template <class T>
constexpr uint32_t kBits = sizeof(T) * 8;

constexpr uint64_t low_bits(uint32_t count) {
  return count >= 64 ? UINT64_MAX : (uint64_t{1} << count) - 1;
}

template <class T>
T shift_right(T a, uint32_t count) {
  if (count < kBits<T>) return static_cast<T>(a >> count);
  return std::is_signed_v<T> ? static_cast<T>(a >> (kBits<T> - 1)) : T{0};
}

template <class T>
uint64_t extract(T a, uint8_t position, uint8_t length) {
  if (length == 0) return 0;
  const uint64_t field = to_slot(shift_right(a, position)) & low_bits(length);
  const bool negative = std::is_signed_v<T> && (field >> (std::min<int>(length, 64) - 1) & 1) != 0;
  return negative ? field | ~low_bits(length) : field;
}

uint64_t insert(uint64_t field, uint64_t into, uint8_t position, uint8_t length) {
  if (position >= 64) return into;
  const uint64_t mask = low_bits(length) << position;
  return (into & ~mask) | (field << position & mask);
}

uint64_t reverse(uint64_t a, uint32_t bits) {
  uint64_t result = 0;
  for (uint32_t i = 0; i < bits; ++i) result = result << 1 | (a >> i & 1);
  return result;
}

// The position of the highest bit that differs from the sign, or all ones.
template <class T>
uint32_t highest_bit(T a) {
  const uint64_t bits = to_slot(a);
  return std::bit_width(std::is_signed_v<T> && bits >> 63 != 0 ? ~bits : bits) - 1;
}

uint64_t join(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

uint32_t permute(uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t result = 0;
  for (uint32_t i = 0; i < 4; ++i, selectors >>= 4) {
    uint32_t byte = join(a, b) >> (selectors & 7) * 8 & 0xff;
    if ((selectors & 8) != 0) byte = byte >= 0x80 ? 0xff : 0;
    result |= byte << i * 8;
  }
  return result;
}

uint32_t look_up(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (uint32_t row = 0; row < 8; ++row) {
    if ((table >> row & 1) == 0) continue;
    result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
  }
  return result;
}

// Both have the width of a part in `offset`, and the number of parts in `tag`.
const Instruction* pack(const Instruction* self, uint64_t* frame, Thread& /*thread*/) {
  uint64_t whole = 0;
  for (uint32_t i = 0; i < self->tag; ++i) {
    whole |= (frame[self->slots[i + 1]] & low_bits(self->offset)) << i * self->offset;
  }
  frame[self->slots[0]] = whole;
  return self + 1;
}

const Instruction* unpack(const Instruction* self, uint64_t* frame, Thread& /*thread*/) {
  const uint64_t whole = frame[self->slots[0]];
  for (uint32_t i = 0; i < self->tag; ++i) {
    frame[self->slots[i + 1]] = whole >> i * self->offset & low_bits(self->offset);
  }
  return self + 1;
}

void decode_move(Decoder& decoder, const Statement& s) {
  const bool unpacks = s.operands.at(0).slots.size() > 1;
  const std::vector<Slot>& parts = s.operands.at(unpacks ? 0 : 1).slots;
  if (parts.size() == 1) {
    decoder.emit(s.type().kind == Type::Kind::kPredicate ? lift([](bool a) { return a; })
                                                         : lift([](uint64_t a) { return a; }),
                 s);
    return;
  }
  if (parts.size() > 4) unsupported("so many parts");
  Instruction& move = decoder.emit(unpacks ? unpack : pack, {s.slot(unpacks ? 1 : 0)});
  std::ranges::copy(parts, move.slots.begin() + 1);
  move.tag = parts.size();
  move.offset = static_cast<int32_t>(s.type().bytes() * 8 / parts.size());
}

Handler funnel_shift(Statement& s) {
  const bool left = s.take_any({"l", "r"}) == "l";
  const bool clamp = s.take_any({"clamp", "wrap"}) == "clamp";
  using U = uint32_t;
  if (left && clamp)
    return lift([](U a, U b, U n) { return join(a, b) << std::min(n, 32U) >> 32; });
  if (left) return lift([](U a, U b, U n) { return join(a, b) << n % 32 >> 32; });
  if (clamp) return lift([](U a, U b, U n) { return join(a, b) >> std::min(n, 32U); });
  return lift([](U a, U b, U n) { return join(a, b) >> n % 32; });
}

Handler logic(const Statement& s) {
  if (s.name == "and") return lift([](bool a, bool b) { return a && b; });
  if (s.name == "or") return lift([](bool a, bool b) { return a || b; });
  if (s.name == "xor") return lift([](bool a, bool b) { return a != b; });
  if (s.name == "not") return lift([](bool a) { return !a; });
  return nullptr;
}

Handler bitwise(Statement& s) {
  using U = uint32_t;
  using W = uint64_t;
  if (s.name == "selp") return lift([](W a, W b, bool first) { return first ? a : b; });
  if (s.name == "and") return lift([](W a, W b) { return a & b; });
  if (s.name == "or") return lift([](W a, W b) { return a | b; });
  if (s.name == "xor") return lift([](W a, W b) { return a ^ b; });
  if (s.name == "not") return lift([](W a) { return ~a; });
  if (s.name == "shl") return lift([](W a, U count) { return count < 64 ? a << count : 0; });
  if (s.name == "shf") return funnel_shift(s);
  if (s.name == "prmt") return lift([](U a, U b, U c) { return permute(a, b, c); });
  if (s.name == "lop3") return lift([](U a, U b, U c, U table) { return look_up(a, b, c, table); });
  if (s.name == "bfi")
    return lift([](W a, W b, uint8_t c, uint8_t d) { return insert(a, b, c, d); });
  if (s.name == "bmsk" && s.take("clamp")) {
    return lift([](U first, U count) { return first < 32 ? low_bits(count) << first : 0; });
  }
  return with_integer(s.type(), [&]<class T>(T) -> Handler {
    using Bits = std::make_unsigned_t<T>;
    if (s.name == "shr") return lift([](T a, U count) { return shift_right(a, count); });
    if (s.name == "bfe") return lift([](T a, uint8_t b, uint8_t c) { return extract(a, b, c); });
    if (s.name == "cnot") return lift([](Bits a) { return a == 0; });
    if (s.name == "clz") return lift([](Bits a) { return std::countl_zero(a); });
    if (s.name == "popc") return lift([](Bits a) { return std::popcount(a); });
    if (s.name == "brev") return lift([](Bits a) { return reverse(a, kBits<T>); });
    if (s.name != "bfind") return nullptr;
    if (!s.take("shiftamt")) return lift([](T a) { return highest_bit(a); });
    return lift([](T a) { return highest_bit(a) == ~0U ? ~0U : kBits<T> - 1 - highest_bit(a); });
  });
}

}  // namespace

bool decode_bits(Decoder& decoder, Statement& s) {
  if (s.types.empty()) return false;
  if (s.name == "mov") {
    decode_move(decoder, s);
    return true;
  }
  const Handler handler = s.type().kind == Type::Kind::kPredicate ? logic(s) : bitwise(s);
  if (handler != nullptr) decoder.emit(handler, s);
  return handler != nullptr;
}

}  // namespace opchain::simulator
