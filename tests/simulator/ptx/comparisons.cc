// `setp` and `set`.
#include <cmath>

#include "decoder.h"
#include "precision.h"

namespace opchain::simulator {
namespace {

template <class T>
Handler ordered(Statement& s) {
  if (s.take("eq")) return lift([](T a, T b) { return a == b; });
  if (s.take("ne")) return lift([](T a, T b) { return a < b || b < a; });
  if (s.take("lt") || s.take("lo")) return lift([](T a, T b) { return a < b; });
  if (s.take("le") || s.take("ls")) return lift([](T a, T b) { return a <= b; });
  if (s.take("gt") || s.take("hi")) return lift([](T a, T b) { return a > b; });
  if (s.take("ge") || s.take("hs")) return lift([](T a, T b) { return a >= b; });
  return nullptr;
}

template <class T>
Handler floating(Statement& s) {
  if (s.take("equ")) return lift([](T a, T b) { return !std::islessgreater(a, b); });
  if (s.take("neu")) return lift([](T a, T b) { return a != b; });
  if (s.take("ltu")) return lift([](T a, T b) { return !(a >= b); });
  if (s.take("leu")) return lift([](T a, T b) { return !(a > b); });
  if (s.take("gtu")) return lift([](T a, T b) { return !(a <= b); });
  if (s.take("geu")) return lift([](T a, T b) { return !(a < b); });
  if (s.take("num")) return lift([](T a, T b) { return !std::isunordered(a, b); });
  if (s.take("nan")) return lift([](T a, T b) { return std::isunordered(a, b); });
  return ordered<T>(s);
}

Handler take_connective(Statement& s) {
  if (s.take("and")) return lift([](bool a, bool b) { return a && b; });
  if (s.take("or")) return lift([](bool a, bool b) { return a || b; });
  if (s.take("xor")) return lift([](bool a, bool b) { return a != b; });
  return nullptr;
}

// What `set` yields for true in one of `lanes` lanes.
uint64_t truth(Type type, uint32_t lanes) {
  if (!type.floating()) return lanes == 2 ? 0xffff : UINT64_MAX;
  if (type.bits == 32) return 0x3f80'0000;
  return type.kind == Type::Kind::kBrainFloat ? 0x3f80 : 0x3c00;
}

}  // namespace

bool decode_comparison(Decoder& decoder, Statement& s) {
  if ((s.name != "setp" && s.name != "set") || s.types.empty()) return false;
  const Type type = s.types.back();
  const Handler compare = type.floating()
                              ? with_float(type, [&]<class T>(T) { return floating<T>(s); })
                              : with_integer(type, [&]<class T>(T) { return ordered<T>(s); });
  const Handler connective = take_connective(s);
  Precision precision(decoder, s);
  const auto compare_lane = [&](Slot target, uint32_t lane) {
    decoder.emit(compare, {target, precision.argument(type, s.slot(1), lane),
                           precision.argument(type, s.slot(2), lane)});
  };
  if (s.name == "setp" && connective == nullptr && s.operands.at(0).slots.size() == 1) {
    compare_lane(s.slot(0), 0);
    return true;
  }

  // The second result is that of the second lane, or else the opposite of the first.
  const std::array<Slot, 2> results{decoder.temporary(), decoder.temporary()};
  compare_lane(results[0], 0);
  if (type.lanes == 2) {
    compare_lane(results[1], 1);
  } else {
    decoder.emit(lift([](bool a) { return !a; }), {results[1], results[0]});
  }
  for (const Slot result : results) {
    if (connective != nullptr) decoder.emit(connective, {result, result, s.slot(3)});
    if (s.name == "set") {
      decoder.emit(lift([](bool a, uint64_t value) { return a ? value : 0; }),
                   {result, result, decoder.constant(truth(s.type(), type.lanes))});
    }
  }
  if (s.name == "set" && type.lanes == 2) {
    precision.pack(s.slot(0), results[0], results[1]);
  } else {
    const Handler move = lift([](uint64_t a) { return a; });
    decoder.emit(move, {s.slot(0), results[0]});
    decoder.emit(move, {s.second_result(), results[1]});
  }
  return true;
}

}  // namespace opchain::simulator
