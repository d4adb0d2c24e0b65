// One pass of a cumulative sum or product, and `positions`, which follows a sum.
#include <cub/block/block_scan.cuh>

#include "daemon/devices/cuda/kernels/elements.cuh"

namespace opchain::daemon::cuda::kernels {
namespace {

template <class T>
struct Combine {
  bool multiplies;

  __device__ T operator()(T a, T b) const { return multiplies ? a * b : a + b; }
  // -0.0 is the one sum that changes no float.
  __device__ T identity() const { return multiplies ? T{1} : -T{0}; }
};

template <class T>
class Chunk {
 public:
  __device__ Chunk(const Scan& p, int64_t number) : p_(p), number_(number) {
    const int64_t within = split(number, p.inner);
    first_ = split(number, p.chunks) * p.chunk;
    in_ = offset_of(p.across, (number * p.inner) + within);
    out_ = (((number * p.length) + first_) * p.inner) + within;
  }

  __device__ int64_t size() const { return least(p_.chunk, p_.length - first_); }
  __device__ bool wants_total() const { return p_.out.data == nullptr; }

  // All of the line that comes before it.
  __device__ T carry(const Combine<T>& combine) const {
    return wants_total() || first_ == 0 ? combine.identity() : totals()[number_ - p_.inner];
  }
  __device__ T read(int64_t i) const {
    return load<T>(p_.in, in_ + offset_of(p_.along, first_ + i));
  }
  __device__ void write(int64_t i, T value) const {
    store(p_.out, (out_ + (i * p_.inner)) * p_.out.item, value);
  }
  __device__ void write_total(T total) const { totals()[number_] = total; }

 private:
  __device__ T* totals() const { return reinterpret_cast<T*>(p_.totals); }

  const Scan& p_;
  int64_t number_;
  int64_t first_;
  int64_t in_;
  int64_t out_;
};

// A thread for each chunk, for lines that are short or lie side by side.
template <class T>
__device__ void scan_by_thread(const Scan& p) {
  const Combine<T> combine{p.multiplies != 0};
  for (int64_t number = thread_number(); number < p.lines * p.chunks; number += thread_count()) {
    const Chunk<T> chunk(p, number);
    T total = chunk.carry(combine);
    for (int64_t i = 0; i < chunk.size(); ++i) {
      total = combine(total, chunk.read(i));
      if (!chunk.wants_total()) chunk.write(i, total);
    }
    if (chunk.wants_total()) chunk.write_total(total);
  }
}

// A block for each chunk. Shared memory turns its coalesced accesses into a stretch for each
// thread.
template <class T>
__device__ void scan_by_block(const Scan& p) {
  using BlockScan = cub::BlockScan<T, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename BlockScan::TempStorage storage;
  __shared__ T tile[kTile];
  const Combine<T> combine{p.multiplies != 0};
  T* const own = tile + (threadIdx.x * kPerThread);
  for (int64_t number = blockIdx.x; number < p.lines * p.chunks; number += gridDim.x) {
    const Chunk<T> chunk(p, number);
    const int size = chunk.size();
#pragma unroll 1
    for (int i = threadIdx.x; i < kTile; i += kThreads) {
      tile[i] = i < size ? chunk.read(i) : combine.identity();
    }
    __syncthreads();
    T total = own[0];
    for (int i = 1; i < kPerThread; ++i) total = combine(total, own[i]);
    BlockScan(storage).ExclusiveScan(total, total, chunk.carry(combine), combine);
    for (int i = 0; i < kPerThread; ++i) own[i] = total = combine(total, own[i]);
    __syncthreads();
    if (!chunk.wants_total()) {
#pragma unroll 1
      for (int i = threadIdx.x; i < size; i += kThreads) chunk.write(i, tile[i]);
    } else if (threadIdx.x == 0) {
      chunk.write_total(tile[size - 1]);
    }
    __syncthreads();
  }
}

}  // namespace

OPCHAIN_KERNEL(scan_integers_by_thread, Scan) { scan_by_thread<uint64_t>(p); }
OPCHAIN_KERNEL(scan_reals_by_thread, Scan) { scan_by_thread<double>(p); }
OPCHAIN_KERNEL(scan_integers_by_block, Scan) { scan_by_block<uint64_t>(p); }
OPCHAIN_KERNEL(scan_reals_by_block, Scan) { scan_by_block<double>(p); }

OPCHAIN_KERNEL(positions, Positions) {
  const uint64_t room = p.room;
  for (int64_t i = thread_number(); i < p.size; i += thread_count()) {
    const uint64_t count = load<uint64_t>(p.counts, offset_of(p.layout, i));
    // A negative count is a huge one here, and the sum passes `room` before it can wrap.
    const bool fits = count <= room && p.ends[i] <= room;
    if (p.fault != nullptr) {
      if (!fits) p.fault->raised = 1;
    } else if (fits && count != 0) {
      p.out[p.ends[i] - 1] = i;
    }
  }
  if (p.fault == nullptr) return;
  // One count may be most of the output, so each output looks for its count.
  for (int64_t at = thread_number(); at < p.room; at += thread_count()) {
    int64_t found = 0;
    for (int64_t left = p.size; left > 0; left /= 2) {
      const int64_t half = left - (left / 2);
      if (p.ends[found + half - 1] <= at) found += half;
    }
    p.out[at] = found;
  }
}

}  // namespace opchain::daemon::cuda::kernels
