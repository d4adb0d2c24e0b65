// The contract of a collective engine: each check compares a group with plain loops.
#pragma once

#include <opchain/opchain.h>

#include <cstdint>

namespace opchain::testing {

// How an input's elements lie in its worker's memory.
enum class Layout : std::uint8_t { kDense, kTransposed, kStepped, kReversed };

// Every collective, send and recv, with equal and uneven shares. The sizes are nothing, one row,
// those around the limit of a small call, and `most_bytes`.
void check_collectives(const Group& group, std::size_t most_bytes, Layout layout = Layout::kDense);

// Sums of floats whose bits depend on the order: every rank has the same, and with `at_every_size`
// so has an element wherever it lies, in whichever collective.
void check_same_bits(const Group& group, bool at_every_size);

}  // namespace opchain::testing
