// Reading a strided selection of a file into dense memory.
#pragma once

#include <atomic>

#include "core/files/input_file.h"
#include "core/limits.h"
#include "core/ops/indexing.h"

namespace opchain::files {

// The most memory that one gather() takes for itself.
inline constexpr std::size_t kGatherScratchBytes = 1 * kMiB;
// A gap up to this size is read and dropped: that is cheaper than another system call, and the
// disk delivers whole pages anyway.
inline constexpr std::size_t kMaxGatherGapBytes = 4 * kKiB;

// Fills `out`, row-major, with the elements that `selection` picks from a tensor that is stored
// without gaps from byte `start` on. It gives up as kCancelled soon after `abandoned` is set.
Status gather(const InputFile& file, std::int64_t start, const Selection& selection, DType dtype,
              std::byte* out, const std::atomic<bool>& abandoned);

}  // namespace opchain::files
