// A decoded kernel, and the means to make its instructions out of plain functions.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tokens.h"

namespace opchain::simulator {

// Registers and constants alike are slots of a thread's frame. A value is stored extended to 64
// bits as its type demands, and read truncated.
using Slot = uint32_t;

// The slots that every frame opens with. Those up to kGridExtent are each three: x, y and z.
constexpr Slot kThreadIndex = 0;
constexpr Slot kBlockIndex = 3;
constexpr Slot kBlockExtent = 6;
constexpr Slot kGridExtent = 9;
constexpr Slot kLane = 12;
constexpr Slot kWarp = 13;
constexpr Slot kCarry = 14;
constexpr Slot kDiscard = 15;
constexpr Slot kFixedSlots = 16;

constexpr uint32_t kWarpSize = 32;
// What memory and registers hold before they are written: huge as a number of any type.
constexpr uint64_t kPoison = 0x7b7b'7b7b'7b7b'7b7b;

// A program's constants lie among its global variables.
enum class Space : uint8_t { kVariables, kShared, kLocal, kParameter, kGlobal, kGeneric };

constexpr uint64_t kFirstWindow = 0xffff'0000'0000'0000;
// The generic address of the first byte of one of the spaces before kGlobal.
constexpr uint64_t window(Space space) {
  return kFirstWindow + (uint64_t{static_cast<uint8_t>(space)} << 32);
}

struct Thread;
struct Instruction;

// Returns the instruction to run next, or null once the thread has ended or must wait.
using Handler = const Instruction* (*)(const Instruction* self, uint64_t* frame, Thread& thread);

struct Instruction {
  Handler handler = nullptr;
  // As a rule the result, and then the arguments.
  std::array<Slot, 6> slots{};
  // Added to an address, or the distance of a branch.
  int32_t offset = 0;
  // The number of an access to memory, or the kind of a collective.
  uint32_t tag = 0;
};

// A kernel with all the functions that it calls. None is recursive, so each has slots and local
// memory of its own, and there is no stack.
struct Code {
  std::vector<Instruction> instructions;
  // The statement that each instruction came from.
  std::vector<std::string_view> statements;
  // What a frame starts as.
  std::vector<uint64_t> frame;
  // The slots that hold them, one for each function.
  std::vector<Slot> return_addresses;
  uint32_t accesses = 0;
  uint32_t local_bytes = 0;
  uint32_t shared_bytes = 0;
};

template <class T>
T from_slot(uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else {
    return static_cast<T>(bits);
  }
}

template <class T>
uint64_t to_slot(T value) {
  if constexpr (std::is_same_v<T, float>) {
    // A GPU's arithmetic in single precision yields this one NaN.
    return __builtin_isnan(value) ? 0x7fff'ffff : std::bit_cast<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<uint64_t>(value);
  }
}

template <class F, class Call = decltype(&F::operator())>
struct Lifted;

template <class F, class Result, class... Arguments>
struct Lifted<F, Result (F::*)(Arguments...) const> {
  template <size_t... Index>
  static const Instruction* handle(const Instruction* self, uint64_t* frame, Thread& /*thread*/) {
    frame[self->slots[0]] = to_slot(F{}(from_slot<Arguments>(frame[self->slots[Index + 1]])...));
    return self + 1;
  }
  template <size_t... Index>
  static Handler handler(std::index_sequence<Index...> /*indices*/) {
    return &handle<Index...>;
  }
  static Handler handler() { return handler(std::index_sequence_for<Arguments...>{}); }
};

// The handler that applies a lambda without captures to an instruction's arguments.
template <class F>
Handler lift(F /*function*/) {
  return Lifted<F>::handler();
}

// Calls `choose` with a zero of the integer type that is as wide as `type`.
template <class F>
Handler with_integer(Type type, F choose) {
  switch (type.bytes()) {
    case 1:
      return type.is_signed() ? choose(int8_t{}) : choose(uint8_t{});
    case 2:
      return type.is_signed() ? choose(int16_t{}) : choose(uint16_t{});
    case 4:
      return type.is_signed() ? choose(int32_t{}) : choose(uint32_t{});
    case 8:
      return type.is_signed() ? choose(int64_t{}) : choose(uint64_t{});
    default:
      return nullptr;
  }
}

// Calls `choose` with a zero of the type in which `type` is computed: halves are widened to double.
template <class F>
Handler with_float(Type type, F choose) {
  return type.bits == 32 ? choose(float{}) : choose(double{});
}

}  // namespace opchain::simulator
