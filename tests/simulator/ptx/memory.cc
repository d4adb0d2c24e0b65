// Loads, stores and atomics, each checked for its bounds and its alignment.
#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstring>

#include "decoder.h"
#include "machine.h"

namespace opchain::simulator {
namespace {

// An access has the base of its address in its first slot.
struct Access {
  const Instruction* instruction;
  uint64_t address;
  size_t bytes;
  bool write;
};

[[noreturn, gnu::noinline]] void refuse(const Thread& thread, Trap::Kind kind, Access access) {
  std::array<char, 16> digits{};
  char* const end = std::to_chars(digits.begin(), digits.end(), access.address, 16).ptr;
  thread.fail(kind, access.instruction,
              std::string(kind == Trap::Kind::kIllegalAddress ? "an illegal " : "a misaligned ") +
                  (access.write ? "write" : "read") + " of " + std::to_string(access.bytes) +
                  " bytes at 0x" + std::string(digits.begin(), end));
}

bool holds(size_t size, uint64_t offset, size_t bytes) {
  return offset < size && bytes <= size - offset;
}

// All of one of the spaces that have a window. Empty if it may not be accessed so.
[[gnu::always_inline]] inline std::span<std::byte> area(const Thread& thread, Space space,
                                                        bool write) {
  Machine& machine = *thread.machine;
  if (space == Space::kShared) return machine.shared;
  if (space == Space::kLocal) return {thread.local, machine.code.local_bytes};
  if (space == Space::kParameter && !write) return machine.parameter;
  if (space == Space::kVariables) return machine.kernel.module->variables;
  return {};
}

std::byte* touch(Footprint& footprint, uint64_t offset, size_t bytes) {
  footprint.first = std::min(footprint.first, offset);
  footprint.end = std::max(footprint.end, offset + bytes);
  return footprint.region.host + offset;
}

// For a global or generic address that lies outside the region where the instruction last fell.
[[gnu::noinline]] std::byte* search(const Thread& thread, Space space, Access access) {
  if (access.address >= kFirstWindow) {
    const auto target = static_cast<Space>(std::min<uint64_t>(
        (access.address - kFirstWindow) >> 32, static_cast<uint64_t>(Space::kGlobal)));
    const std::span<std::byte> bytes = area(thread, target, access.write);
    const auto offset = static_cast<uint32_t>(access.address);
    if ((space == Space::kGlobal && target != Space::kVariables) ||
        !holds(bytes.size(), offset, access.bytes)) {
      refuse(thread, Trap::Kind::kIllegalAddress, access);
    }
    return &bytes[offset];
  }

  Machine& machine = *thread.machine;
  const auto covers = [&](const Region& region) {
    return holds(region.size, access.address - region.base, access.bytes);
  };
  const auto known = std::ranges::find_if(machine.footprints, [&](const Footprint& footprint) {
    return footprint.write == access.write && covers(footprint.region);
  });
  Footprint* footprint = known == machine.footprints.end() ? nullptr : &*known;
  if (footprint == nullptr) {
    const Region region = machine.memory.resolve(access.address, access.bytes, access.write);
    if (!covers(region)) refuse(thread, Trap::Kind::kIllegalAddress, access);
    footprint = &machine.footprints.emplace_back(Footprint{region, access.write});
  }
  machine.recent[access.instruction->tag] = footprint;
  return touch(*footprint, access.address - footprint->region.base, access.bytes);
}

template <Space In>
[[gnu::always_inline]] inline std::byte* locate(const Instruction* self, const uint64_t* frame,
                                                const Thread& thread, size_t bytes, bool write) {
  uint64_t address = frame[self->slots[0]] + self->offset;
  // A register of 32 bits may hold an address in shared memory.
  if (In == Space::kShared) address = static_cast<uint32_t>(address);
  if (address % bytes != 0) {
    refuse(thread, Trap::Kind::kMisalignedAddress, {self, address, bytes, write});
  }
  if constexpr (In == Space::kGlobal || In == Space::kGeneric) {
    Footprint& recent = *thread.machine->recent[self->tag];
    const uint64_t offset = address - recent.region.base;
    if (holds(recent.region.size, offset, bytes)) return touch(recent, offset, bytes);
    return search(thread, In, {self, address, bytes, write});
  } else {
    const std::span<std::byte> all = area(thread, In, write);
    if (!holds(all.size(), address, bytes)) {
      refuse(thread, Trap::Kind::kIllegalAddress, {self, address, bytes, write});
    }
    return &all[address];
  }
}

template <Space In, class T, size_t Count>
const Instruction* load(const Instruction* self, uint64_t* frame, Thread& thread) {
  const std::byte* source = locate<In>(self, frame, thread, sizeof(T) * Count, false);
  for (size_t i = 0; i < Count; ++i) {
    T value;
    std::memcpy(&value, source + i * sizeof(T), sizeof(T));
    frame[self->slots[i + 1]] = to_slot(value);
  }
  return self + 1;
}

template <Space In, size_t Bytes, size_t Count>
const Instruction* store(const Instruction* self, uint64_t* frame, Thread& thread) {
  std::byte* target = locate<In>(self, frame, thread, Bytes * Count, true);
  for (size_t i = 0; i < Count; ++i) {
    std::memcpy(target + i * Bytes, &frame[self->slots[i + 1]], Bytes);
  }
  return self + 1;
}

// An atomic is a loop: a load into slot 1, the operation into slot 2, and this, which goes back to
// the load if another kernel has changed the memory meanwhile.
template <Space In, class T>
const Instruction* commit(const Instruction* self, uint64_t* frame, Thread& thread) {
  T* target = reinterpret_cast<T*>(locate<In>(self, frame, thread, sizeof(T), true));
  T expected = from_slot<T>(frame[self->slots[1]]);
  const bool stored = std::atomic_ref(*target).compare_exchange_strong(
      expected, from_slot<T>(frame[self->slots[2]]));
  return stored ? self + 1 : self - 2;
}

template <Space In, class T>
const Instruction* fetch(const Instruction* self, uint64_t* frame, Thread& thread) {
  T* target = reinterpret_cast<T*>(locate<In>(self, frame, thread, sizeof(T), true));
  frame[self->slots[1]] = to_slot(std::atomic_ref(*target).load());
  return self + 1;
}

template <Space In>
Handler transfer(Type type, size_t count, bool write) {
  return with_integer(type, [&]<class T>(T) -> Handler {
    if (count == 1) return write ? store<In, sizeof(T), 1> : load<In, T, 1>;
    if (count == 2) return write ? store<In, sizeof(T), 2> : load<In, T, 2>;
    if (count == 4) return write ? store<In, sizeof(T), 4> : load<In, T, 4>;
    return nullptr;
  });
}

Handler transfer(Space space, Type type, size_t count, bool write) {
  if (space == Space::kShared) return transfer<Space::kShared>(type, count, write);
  if (space == Space::kLocal) return transfer<Space::kLocal>(type, count, write);
  if (space == Space::kParameter) return transfer<Space::kParameter>(type, count, write);
  if (space == Space::kGlobal) return transfer<Space::kGlobal>(type, count, write);
  return transfer<Space::kGeneric>(type, count, write);
}

Space take_space(const Decoder& decoder, Statement& s) {
  if (s.take("global") || s.take("const")) return Space::kGlobal;
  if (s.take("shared") || s.take("shared::cta")) return Space::kShared;
  if (s.take("local")) return Space::kLocal;
  if (s.take("param")) return decoder.in_kernel() ? Space::kParameter : Space::kLocal;
  return Space::kGeneric;
}

// Drops what speaks of caches and of the order of accesses, which here is that of the program.
void drop_hints(Statement& s) {
  for (const std::string_view hint :
       {"nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "volatile", "weak", "relaxed", "acquire",
        "release", "acq_rel", "sc", "cta", "gl", "gpu", "sys"}) {
    s.take(hint);
  }
  std::erase_if(s.modifiers, [](std::string_view modifier) {
    return modifier.starts_with("L1::") || modifier.starts_with("L2::");
  });
}

Instruction& emit_access(Decoder& decoder, Handler handler, const Operand& address) {
  Instruction& access = decoder.emit(handler, {address.slots.at(0)});
  access.offset = address.offset;
  access.tag = decoder.new_access();
  return access;
}

void decode_transfer(Decoder& decoder, Statement& s) {
  const bool write = s.name == "st";
  const Operand& address = s.operands.at(write ? 0 : 1);
  const std::vector<Slot>& values = s.operands.at(write ? 1 : 0).slots;
  const Space space = address.space.value_or(take_space(decoder, s));
  s.take_any({"v2", "v4"});
  drop_hints(s);
  Instruction& access =
      emit_access(decoder, transfer(space, s.type(), values.size(), write), address);
  std::ranges::copy(values, access.slots.begin() + 1);
}

Handler atomic_operation(Statement& s) {
  if (s.take("exch")) return lift([](uint64_t /*old*/, uint64_t b) { return b; });
  if (s.type().floating()) {
    if (s.type().half() || !s.take("add")) return nullptr;
    return with_float(s.type(), []<class T>(T) { return lift([](T a, T b) { return a + b; }); });
  }
  if (s.take("add")) return lift([](uint64_t a, uint64_t b) { return a + b; });
  if (s.take("and")) return lift([](uint64_t a, uint64_t b) { return a & b; });
  if (s.take("or")) return lift([](uint64_t a, uint64_t b) { return a | b; });
  if (s.take("xor")) return lift([](uint64_t a, uint64_t b) { return a ^ b; });
  if (s.take("inc")) return lift([](uint32_t a, uint32_t b) { return a >= b ? 0 : a + 1; });
  if (s.take("dec"))
    return lift([](uint32_t a, uint32_t b) { return a == 0 || a > b ? b : a - 1; });
  return with_integer(s.type(), [&]<class T>(T) -> Handler {
    if (s.take("min")) return lift([](T a, T b) { return std::min(a, b); });
    if (s.take("max")) return lift([](T a, T b) { return std::max(a, b); });
    if (s.take("cas")) return lift([](T a, T b, T c) { return a == b ? c : a; });
    return nullptr;
  });
}

void decode_atomic(Decoder& decoder, Statement& s) {
  const size_t first = s.name == "atom" ? 1 : 0;
  const Operand& address = s.operands.at(first);
  const bool shared = address.space.value_or(take_space(decoder, s)) == Space::kShared;
  drop_hints(s);
  const Handler before = with_integer(s.type(), [&]<class T>(T) -> Handler {
    return shared ? fetch<Space::kShared, T> : fetch<Space::kGeneric, T>;
  });
  const Handler after = with_integer(s.type(), [&]<class T>(T) -> Handler {
    return shared ? commit<Space::kShared, T> : commit<Space::kGeneric, T>;
  });

  const Slot old = decoder.temporary();
  emit_access(decoder, before, address).slots[1] = old;
  const Slot changed =
      decoder.compute(atomic_operation(s), {old, s.slot(first + 1), s.slot(s.operands.size() - 1)});
  Instruction& last = emit_access(decoder, after, address);
  last.slots[1] = old;
  last.slots[2] = changed;
  if (first == 1) decoder.emit(lift([](uint64_t a) { return a; }), {s.slot(0), old});
}

void decode_address(Decoder& decoder, Statement& s) {
  const bool to_space = s.take("to");
  const Space space = take_space(decoder, s);
  const uint64_t base = space == Space::kGlobal ? 0 : window(space);
  decoder.emit(lift([](uint64_t a, uint64_t b) { return a + b; }),
               {s.slot(0), s.slot(1), decoder.constant(to_space ? -base : base)});
}

const Instruction* fence(const Instruction* self, uint64_t* /*frame*/, Thread& /*thread*/) {
  // The host orders accesses around any atomic that it changes.
  static std::atomic<uint32_t> fences = 0;
  ++fences;
  return self + 1;
}

}  // namespace

bool decode_memory(Decoder& decoder, Statement& s) {
  if (s.name == "ld" || s.name == "ldu" || s.name == "st") {
    decode_transfer(decoder, s);
  } else if (s.name == "atom" || s.name == "red") {
    decode_atomic(decoder, s);
  } else if (s.name == "cvta") {
    decode_address(decoder, s);
  } else if (s.name == "membar" || s.name == "fence") {
    drop_hints(s);
    decoder.emit(fence);
  } else {
    return false;
  }
  return true;
}

}  // namespace opchain::simulator
