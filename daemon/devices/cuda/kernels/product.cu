// The matrix products that cuBLASLt doesn't do, for operands of any dtypes and strides.
#include "daemon/devices/cuda/kernels/elements.cuh"

namespace opchain::daemon::cuda::kernels {
namespace {

constexpr int kSide = Multiply::kSide;
constexpr int kDepth = 16;
// The threads form a square, and each sums a square of outputs that are kAcross apart.
constexpr int kAcross = 16;
constexpr int kOwn = kSide / kAcross;
static_assert(kAcross * kAcross == kThreads);

template <class T>
using Panel = T[kDepth][kSide + 1];

// Neighbouring threads follow the operand's shorter stride.
template <class T>
__device__ void load_panel(Panel<T>& panel, const Multiply::Factor& factor, int64_t origin,
                           int lines, int depth) {
  const bool along_k = llabs(factor.inner_stride) <= llabs(factor.outer_stride);
#pragma unroll 1
  for (int i = threadIdx.x; i < kSide * kDepth; i += kThreads) {
    const int line = along_k ? i / kDepth : i % kSide;
    const int step = along_k ? i % kDepth : i / kSide;
    if (step >= depth) continue;
    const int64_t offset = origin + (line * factor.outer_stride) + (step * factor.inner_stride);
    panel[step][line] = line < lines ? load<T>(factor.elements, offset) : T{0};
  }
}

template <class T>
__device__ T multiply_add(T a, T b, T sum) {
  if constexpr (std::is_floating_point_v<T>) {
    return fma(a, b, sum);
  } else {
    return (a * b) + sum;
  }
}

template <class T>
__device__ void multiply(const Multiply& p) {
  __shared__ Panel<T> a;
  __shared__ Panel<T> b;
  const int y = threadIdx.x / kAcross;
  const int x = threadIdx.x % kAcross;
  const int64_t down = (p.m + kSide - 1) / kSide;
  const int64_t across = (p.n + kSide - 1) / kSide;
  for (int64_t number = blockIdx.x; number < p.batches * down * across; number += gridDim.x) {
    int64_t batch = number;
    const int64_t column = split(batch, across) * kSide;
    const int64_t row = split(batch, down) * kSide;
    const int rows = least(kSide, p.m - row);
    const int columns = least(kSide, p.n - column);
    const int64_t a_origin = offset_of(p.a.batch, batch) + (row * p.a.outer_stride);
    const int64_t b_origin = offset_of(p.b.batch, batch) + (column * p.b.outer_stride);

    T sums[kOwn][kOwn] = {};
    for (int64_t done = 0; done < p.k; done += kDepth) {
      const int depth = least(kDepth, p.k - done);
      load_panel(a, p.a, a_origin + (done * p.a.inner_stride), rows, depth);
      load_panel(b, p.b, b_origin + (done * p.b.inner_stride), columns, depth);
      __syncthreads();
#pragma unroll 1
      for (int step = 0; step < depth && y < rows && x < columns; ++step) {
#pragma unroll
        for (int i = 0; i < kOwn * kOwn; ++i) {
          T& sum = sums[i / kOwn][i % kOwn];
          sum = multiply_add(a[step][y + (i / kOwn * kAcross)], b[step][x + (i % kOwn * kAcross)],
                             sum);
        }
      }
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kOwn * kOwn; ++i) {
      const int own_row = y + (i / kOwn * kAcross);
      const int own_column = x + (i % kOwn * kAcross);
      if (own_row >= rows || own_column >= columns) continue;
      const int64_t at = (((batch * p.m) + row + own_row) * p.n) + column + own_column;
      store(p.out, at * p.out.item, sums[i / kOwn][i % kOwn]);
    }
  }
}

}  // namespace

OPCHAIN_KERNEL(multiply_int32, Multiply) { multiply<uint32_t>(p); }
OPCHAIN_KERNEL(multiply_int64, Multiply) { multiply<uint64_t>(p); }
OPCHAIN_KERNEL(multiply_float32, Multiply) { multiply<float>(p); }
OPCHAIN_KERNEL(multiply_float64, Multiply) { multiply<double>(p); }

}  // namespace opchain::daemon::cuda::kernels
