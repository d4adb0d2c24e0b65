// A stable merge sort of keys with their positions, and searchsorted. Every merge is cut evenly
// among blocks and threads by a binary search for where each one's output begins.
#include "daemon/devices/cuda/kernels/elements.cuh"
#include "daemon/devices/sort_keys.h"

namespace opchain::daemon::cuda::kernels {
namespace {

template <class Key>
__device__ Key load_high(const std::byte* at, int item) {
  return static_cast<Key>(load_bits(at, item)) << (8 * (sizeof(Key) - item));
}

// How many of the first `outputs` of the merge of two runs come from `a`, which wins ties.
template <class Key, class Size>
__device__ Size share_of_first(const Key* a, Size a_size, const Key* b, Size b_size, Size outputs) {
  Size low = outputs > b_size ? outputs - b_size : 0;
  Size high = outputs < a_size ? outputs : a_size;
  while (low < high) {
    const Size middle = (low + high) / 2;
    if (a[middle] <= b[outputs - 1 - middle]) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// Keys in shared memory, each with the slot that it was loaded into.
template <class Key>
struct Tile {
  Key keys[kTile];
  std::uint16_t origins[kTile];

  // Sorts each thread's own slots, by exchanges of neighbours.
  __device__ void sort_own() {
    const int first = threadIdx.x * kPerThread;
    Key key[kPerThread];
    int origin[kPerThread];
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      key[i] = keys[first + i];
      origin[i] = first + i;
    }
#pragma unroll
    for (int round = 0; round < kPerThread; ++round) {
#pragma unroll
      for (int i = round % 2; i + 1 < kPerThread; i += 2) {
        if (key[i] <= key[i + 1]) continue;
        exchange(key[i], key[i + 1]);
        exchange(origin[i], origin[i + 1]);
      }
    }
    put(key, origin);
  }

  // The whole block calls this, each thread with the two runs that its own slots lie in. One whose
  // slots are past their end does nothing.
  __device__ void merge(int begin, int middle, int end) {
    const int first = threadIdx.x * kPerThread;
    Key key[kPerThread] = {};
    int origin[kPerThread] = {};
    if (first < end) {
      const int taken =
          share_of_first(keys + begin, middle - begin, keys + middle, end - middle, first - begin);
      int a = begin + taken;
      int b = middle + (first - begin - taken);
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) {
        if (first + i >= end) break;
        const int from = b == end || (a < middle && keys[a] <= keys[b]) ? a++ : b++;
        key[i] = keys[from];
        origin[i] = origins[from];
      }
    }
    __syncthreads();
    if (first < end) put(key, origin);
    __syncthreads();
  }

 private:
  template <class T>
  __device__ static void exchange(T& a, T& b) {
    const T kept = a;
    a = b;
    b = kept;
  }

  __device__ void put(const Key (&key)[kPerThread], const int (&origin)[kPerThread]) {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      keys[(threadIdx.x * kPerThread) + i] = key[i];
      origins[(threadIdx.x * kPerThread) + i] = origin[i];
    }
  }
};

template <class Key>
__device__ void write_key(const Sorted& out, int64_t at, Key key) {
  if (out.keys != nullptr) reinterpret_cast<Key*>(out.keys)[at] = key;
  if (out.values.data == nullptr) return;
  const int item = out.values.item;
  const Key bits = Keys<Key>(out.values.dtype, out.descending != 0).decode(key);
  store_bits(out.values.data + (at * item), item, bits >> (8 * (sizeof(Key) - item)));
}

// A tile holds several short rows, or one piece of a long one. The greatest key pads each run, and
// stays at its end.
template <class Key>
__device__ void sort_tiles(const SortTiles& p) {
  __shared__ Tile<Key> tile;
  const Sorted& out = p.out;
  const Keys<Key> order(out.values.dtype, out.descending != 0);
  const int run = p.run;
  const int64_t runs_per_row = (out.length + run - 1) / run;
  const int64_t runs = out.rows * runs_per_row;
  const int per_tile = kTile / run;
  for (int64_t first = int64_t{blockIdx.x} * per_tile; first < runs;
       first += int64_t{gridDim.x} * per_tile) {
    const int size = least(per_tile, runs - first) * run;
    int64_t first_row = first;
    const int64_t first_column = split(first_row, runs_per_row) * run;
#pragma unroll 1
    for (int slot = threadIdx.x; slot < size; slot += kThreads) {
      const int64_t column = first_column + (slot % run);
      Key key = ~Key{0};
      if (column < out.length) {
        key =
            load_high<Key>(p.in + offset_of(p.rows, first_row + (slot / run)) + (column * p.stride),
                           out.values.item);
        key = out.positions != nullptr ? order.rank(key) : order.encode(key);
      }
      tile.keys[slot] = key;
    }
    __syncthreads();
    if (threadIdx.x * kPerThread < size) tile.sort_own();
    __syncthreads();
    for (int threads = 2; threads * kPerThread <= run; threads *= 2) {
      const int begin = (threadIdx.x & -threads) * kPerThread;
      const int width = threads * kPerThread;
      tile.merge(begin, begin + (width / 2), begin < size ? begin + width : 0);
    }
#pragma unroll 1
    for (int slot = threadIdx.x; slot < size; slot += kThreads) {
      const int64_t column = first_column + (slot % run);
      if (column >= out.length) continue;
      const int64_t at = ((first_row + (slot / run)) * out.length) + column;
      write_key(out, at, tile.keys[slot]);
      if (out.positions != nullptr) out.positions[at] = column - slot + tile.origins[slot];
    }
    __syncthreads();
  }
}

// Each block makes one tile of a row's output at a time.
template <class Key>
__device__ void merge_runs(const MergeRuns& p) {
  __shared__ Tile<Key> tile;
  __shared__ int64_t shares[2];
  const Sorted& out = p.out;
  const Key* const keys = reinterpret_cast<const Key*>(p.keys);
  const int64_t tiles_per_row = (out.length + kTile - 1) / kTile;
  for (int64_t number = blockIdx.x; number < out.rows * tiles_per_row; number += gridDim.x) {
    int64_t row = number;
    const int64_t column = split(row, tiles_per_row) * kTile;
    const int size = least(kTile, out.length - column);
    const int64_t done = column % (2 * p.run);
    const int64_t left = out.length - (column - done);
    const int64_t a_size = least(p.run, left);
    int64_t a = (row * out.length) + column - done;
    int64_t b = a + a_size;
    if (threadIdx.x < 2) {
      shares[threadIdx.x] = share_of_first(keys + a, a_size, keys + b, least(p.run, left - a_size),
                                           done + (threadIdx.x * size));
    }
    __syncthreads();
    const int middle = shares[1] - shares[0];
    a += shares[0];
    b += done - shares[0] - middle;
    for (int slot = threadIdx.x; slot < size; slot += kThreads) {
      tile.keys[slot] = keys[(slot < middle ? a : b) + slot];
      tile.origins[slot] = slot;
    }
    __syncthreads();
    tile.merge(0, middle, size);
#pragma unroll 1
    for (int slot = threadIdx.x; slot < size; slot += kThreads) {
      const int64_t at = (row * out.length) + column + slot;
      const int origin = tile.origins[slot];
      write_key(out, at, tile.keys[slot]);
      if (out.positions != nullptr) {
        out.positions[at] = p.positions[(origin < middle ? a : b) + origin];
      }
    }
    __syncthreads();
  }
}

}  // namespace

OPCHAIN_KERNEL(sort_tiles_32, SortTiles) { sort_tiles<uint32_t>(p); }
OPCHAIN_KERNEL(sort_tiles_64, SortTiles) { sort_tiles<uint64_t>(p); }
OPCHAIN_KERNEL(merge_runs_32, MergeRuns) { merge_runs<uint32_t>(p); }
OPCHAIN_KERNEL(merge_runs_64, MergeRuns) { merge_runs<uint64_t>(p); }

OPCHAIN_KERNEL(search, Search) {
  const Keys<uint64_t> order(p.sorted.dtype, false);
  const auto rank = [&](const std::byte* at) {
    return order.rank(load_high<uint64_t>(at, p.sorted.item));
  };
  for (int64_t i = thread_number(); i < p.count; i += thread_count()) {
    const uint64_t wanted = rank(p.values + offset_of(p.layout, i));
    int64_t found = 0;
    for (int64_t left = p.length; left > 0; left /= 2) {
      const int64_t half = left - (left / 2);
      const uint64_t key = rank(p.sorted.data + ((found + half - 1) * p.stride));
      if (key < wanted || (p.right != 0 && key == wanted)) found += half;
    }
    p.out[i] = found;
  }
}

}  // namespace opchain::daemon::cuda::kernels
