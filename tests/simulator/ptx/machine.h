// The state of a running kernel, as its instructions see it.
#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "code.h"
#include "program.h"

namespace opchain::simulator {

// A region of global memory, and the bytes of it that have been read, or else written.
struct Footprint {
  Region region;
  bool write = false;
  size_t first = SIZE_MAX;
  size_t end = 0;
};

// What the threads of a run share.
struct Machine {
  const Kernel& kernel;
  const Code& code;
  GlobalMemory& memory;
  std::vector<std::byte> parameter;
  std::vector<std::byte> shared;
  std::deque<Footprint> footprints;
  // For each access in the code, where it last fell: it nearly always falls there again.
  std::vector<Footprint*> recent;
};

struct Thread {
  enum class State : uint8_t { kNew, kReady, kAwaitsWarp, kAwaitsBlock, kEnded };

  [[noreturn]] void fail(Trap::Kind kind, const Instruction* where, const std::string& what) const;

  // The slot that the instruction at which it waits has in that position.
  [[nodiscard]] uint64_t& operand(size_t position) const { return frame[at->slots[position]]; }

  Machine* machine = nullptr;
  uint64_t* frame = nullptr;
  std::byte* local = nullptr;
  // The instruction that it is ready to run, or at which it waits.
  const Instruction* at = nullptr;
  State state = State::kNew;
};

// Each completes the collectives that all their threads have reached, which become ready, and
// returns whether there were any. No thread may be new or ready.
bool release_warp(std::span<Thread> warp);
bool release_block(std::span<Thread> block);

}  // namespace opchain::simulator
