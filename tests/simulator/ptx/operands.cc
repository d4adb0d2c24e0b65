// The part of the Decoder that finds the slots of registers, variables and literals.
#include <charconv>
#include <string>

#include "decoder.h"

namespace opchain::simulator {

Operand Decoder::operand(Tokens& tokens, Type type) {
  Operand result;
  if (tokens.accept("{")) {
    do {
      result.slots.push_back(operand(tokens, type).slots[0]);
    } while (tokens.accept(","));
    tokens.expect("}");
  } else if (tokens.accept("[")) {
    result = starts_literal(tokens.peek()) ? operand(tokens, {}) : named(tokens.next());
    if (tokens.accept("+") || tokens.peek() == "-") {
      const auto offset = static_cast<int64_t>(read_literal(tokens, {}));
      if (!std::in_range<int32_t>(offset)) unsupported("an offset of more than 32 bits");
      result.offset = static_cast<int32_t>(offset);
    }
    tokens.expect("]");
  } else if (tokens.accept("!")) {
    result.slots = {compute(lift([](bool a) { return !a; }), {named(tokens.next()).slots[0]})};
  } else if (starts_literal(tokens.peek())) {
    result.slots = {constant(read_literal(tokens, type))};
  } else {
    result = named(tokens.next());
    if (tokens.accept("|")) result.slots.push_back(named(tokens.next()).slots[0]);
    if (tokens.accept("+")) {
      result.slots = {compute(lift([](uint64_t a, uint64_t b) { return a + b; }),
                              {result.slots[0], constant(read_literal(tokens, {}))})};
    }
  }
  return result;
}

Operand Decoder::named(std::string_view name) {
  const auto plain = [](Slot slot) { return Operand{{slot}, 0, std::nullopt}; };
  const auto at = [](Variable variable) { return Operand{{variable.address}, 0, variable.space}; };

  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  uint64_t number = UINT64_MAX;
  std::from_chars(name.begin() + stem.size(), name.end(), number);
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    const auto family = scope->families.find(stem);
    if ((family != scope->families.end() && number < family->second) ||
        scope->registers.contains(name)) {
      std::optional<Slot>& slot = scope->registers[name];
      if (!slot) slot = new_slot();
      return plain(*slot);
    }
    if (const auto found = scope->variables.find(name); found != scope->variables.end()) {
      return at(found->second);
    }
  }

  const Module& module = *kernel_.module;
  if (const auto found = module.addresses.find(name); found != module.addresses.end()) {
    return at({Space::kGlobal, constant(found->second)});
  }
  if (const auto found = module.shared.find(name); found != module.shared.end()) {
    if (!module_shared_.contains(name)) module_shared_[name] = shared(found->second);
    return at(module_shared_[name]);
  }
  if (const std::optional<Slot> slot = special(name)) return plain(*slot);
  unsupported("the name '" + std::string(name) + "'");
}

std::optional<Slot> Decoder::special(std::string_view name) {
  if (name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z")) {
    const Slot axis = name.back() - 'x';
    name.remove_suffix(2);
    if (name == "%tid") return kThreadIndex + axis;
    if (name == "%ctaid") return kBlockIndex + axis;
    if (name == "%ntid") return kBlockExtent + axis;
    if (name == "%nctaid") return kGridExtent + axis;
    return std::nullopt;
  }
  if (name == "_") return kDiscard;
  if (name == "%laneid") return kLane;
  if (name == "%warpid") return kWarp;
  if (name == "WARP_SZ") return constant(kWarpSize);
  const auto mask = [&](auto of_lane) { return compute(lift(of_lane), {kLane}); };
  if (name == "%lanemask_eq") return mask([](uint32_t lane) { return 1U << lane; });
  if (name == "%lanemask_lt") return mask([](uint32_t lane) { return (1U << lane) - 1; });
  if (name == "%lanemask_le") return mask([](uint32_t lane) { return (2U << lane) - 1; });
  if (name == "%lanemask_gt") return mask([](uint32_t lane) { return ~1U << lane; });
  if (name == "%lanemask_ge") return mask([](uint32_t lane) { return ~0U << lane; });
  return std::nullopt;
}

Decoder::Variable Decoder::shared(const Declaration& variable) {
  if (variable.bytes == 0) return {Space::kShared, dynamic_shared_};
  return {Space::kShared, constant(place(variable, code_.shared_bytes))};
}

Slot Decoder::new_slot(uint64_t initial) {
  code_.frame.push_back(initial);
  return static_cast<Slot>(code_.frame.size() - 1);
}

Slot Decoder::constant(uint64_t bits) {
  const auto [entry, added] = constants_.try_emplace(bits);
  if (added) entry->second = new_slot(bits);
  return entry->second;
}

Slot Decoder::temporary() {
  if (temporaries_used_ == temporaries_.size()) temporaries_.push_back(new_slot());
  return temporaries_[temporaries_used_++];
}

}  // namespace opchain::simulator
