// The one parameter of each built-in kernel. It is shared with the kernels' own source.
// Strides are in bytes, and no struct has padding.
#pragma once

#include <opchain/dtype.h>

#include <cstddef>
#include <cstdint>

#include "daemon/devices/cuda/kernels/fault.h"

namespace opchain::daemon::cuda::kernels {

// In every block. Any number of blocks will do, as each strides over the work.
inline constexpr int kThreads = 256;
// A tile is so many elements for each thread: an odd number, which spreads them over the banks of
// shared memory.
inline constexpr int kPerThread = 9;
inline constexpr int kTile = kThreads * kPerThread;

// From a row-major position to an offset. The innermost axis comes first.
struct Layout {
  static constexpr int kMaxRank = 32;
  struct Axis {
    std::int64_t extent;
    std::int64_t stride;
  };

  std::int64_t rank = 0;
  Axis axes[kMaxRank] = {};
};

struct Elements {
  std::byte* data = nullptr;
  DType dtype = DType::kBool;
  std::uint8_t item = 0;
  std::uint8_t unused[6] = {};
};

// Counts in units of up to 16 bytes, to which everything is aligned.
struct Pack {
  const std::byte* source;
  std::byte* out;
  std::int64_t unit;
  std::int64_t first;
  std::int64_t count;
  Layout layout;
};

struct Fill {
  std::byte* out;
  std::int64_t bytes;
  // What each aligned word is to hold.
  std::uint64_t pattern;
};

// Element i is start + i * step: see Progression.
struct Sequence {
  Elements out;
  std::int64_t stride;
  std::int64_t count;
  std::int64_t real;  // If so, the next three are the bits of doubles.
  std::uint64_t start;
  std::uint64_t step;
  std::uint64_t pinned_value;
  std::int64_t pinned_at;
  std::int64_t floors;
};

// Index tensors, broadcast and combined into row-major positions within the axes that they address.
struct Places {
  static constexpr std::uint64_t kNoneBad = ~std::uint64_t{0};
  static constexpr int kNumberShift = 58;

  std::int64_t* places;
  std::int64_t count;
  // The least (tensor's number << kNumberShift | position) of an index out of range. That index
  // itself is then in `places`.
  std::uint64_t* first_bad;
};

// Takes in one more index tensor.
struct Resolve {
  Places places;
  Elements indices;
  std::int64_t number;
  std::int64_t extent;
  Layout layout;
};

// For each outer position and each place, a slice of `x`. If an index was bad, the kernel only
// raises the fault, whose details are that index and its tensor's number.
struct Selection {
  Places places;
  Fault* fault;
  std::byte* x;
  std::int64_t count;  // Of units, in all slices together.
  std::int64_t slice_size;
  Layout outer;
  Layout indexed;
  Layout slice;
};

struct Gather {
  std::byte* out;
  std::int64_t unit;
  Selection selection;
};

struct Scatter {
  Elements values;
  std::int64_t adds;
  // The places' stable argsort. Null if there is one place, or for sums of integers of 4 or 8
  // bytes, which are atomic.
  const std::int64_t* order;
  Layout layout;  // Of the values.
  Selection selection;
};

// Each line is cut into chunks. The output is dense as (lines / inner, length, inner), and totals
// and carries as (lines / inner, chunks, inner), in double or uint64.
struct Scan {
  Elements in;
  // Without data, the kernel writes each chunk's total to `totals` instead.
  Elements out;
  // Otherwise these are the scanned totals, or null if there is one chunk.
  std::byte* totals;
  std::int64_t multiplies;
  std::int64_t lines;
  std::int64_t inner;
  std::int64_t length;
  std::int64_t chunk;  // kTile, for the kernels that give each chunk a block.
  std::int64_t chunks;
  Layout across;
  Layout along;
};

struct Positions {
  Elements counts;
  const std::uint64_t* ends;  // Their running sum.
  std::int64_t size;
  std::int64_t* out;
  std::int64_t room;
  Fault* fault;  // Null for bools.
  Layout layout;
};

// What one pass of a sort writes, each dense and each optional.
struct Sorted {
  std::byte* keys;
  std::int64_t* positions;
  Elements values;  // Its dtype is always set.
  std::int64_t descending;
  std::int64_t rows;
  std::int64_t length;
};

// Sorts runs of `run` elements, which is kPerThread times a power of two, and at most kTile.
struct SortTiles {
  Sorted out;
  const std::byte* in;
  std::int64_t stride;
  std::int64_t run;
  Layout rows;
};

// Merges pairs of sorted runs, whose length is a multiple of kTile.
struct MergeRuns {
  Sorted out;
  const std::byte* keys;
  const std::int64_t* positions;
  std::int64_t run;
};

struct Search {
  Elements sorted;
  std::int64_t stride;
  std::int64_t length;
  const std::byte* values;
  std::int64_t* out;
  std::int64_t count;
  std::int64_t right;
  Layout layout;  // Of the values.
};

struct Multiply {
  // Of a block's square of the output.
  static constexpr int kSide = 64;
  struct Factor {
    Elements elements;
    std::int64_t outer_stride;  // Along m or n.
    std::int64_t inner_stride;  // Along k.
    Layout batch;
  };

  Elements out;
  std::int64_t batches;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  Factor a;
  Factor b;
};

}  // namespace opchain::daemon::cuda::kernels
