#include "daemon/devices/cpu/blas.h"

#include <cblas.h>
#include <dnnl.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "daemon/compiler/nest.h"
#include "daemon/devices/cpu/thin_product.h"

namespace {

// Guards a table that is global to OpenBLAS.
std::mutex& openblas_buffers() {
  static std::mutex mutex;
  return mutex;
}

}  // namespace

extern "C" {

// From the OpenMP runtime that oneDNN uses. It applies to the calling thread.
void omp_set_num_threads(int threads);

// Debian 12 builds the serial OpenBLAS without locks, so that two threads can be handed the same
// buffer and get wrong results. The linker routes its calls through these (--wrap).
void* __real_blas_memory_alloc(int position);
void __real_blas_memory_free(void* buffer);

void* __wrap_blas_memory_alloc(int position) {
  const std::lock_guard lock(openblas_buffers());
  return __real_blas_memory_alloc(position);
}

void __wrap_blas_memory_free(void* buffer) {
  const std::lock_guard lock(openblas_buffers());
  __real_blas_memory_free(buffer);
}

}  // extern "C"

namespace opchain::daemon {
namespace {

template <class T>
T* items(const Matrix& matrix) {
  return reinterpret_cast<T*>(matrix.data);
}

// T is unsigned for integers, so that they wrap. The copy of `product` can't alias the output.
template <class T>
void multiply_by_loops(const Product& product) {
  const auto [dtype, m, n, k, a, b, c, accumulate] = product;
  const auto down = [](const Matrix& matrix) { return matrix.transposed ? 1 : matrix.stride; };
  const auto across = [](const Matrix& matrix) { return matrix.transposed ? matrix.stride : 1; };
  for (std::int64_t i = 0; i < m; ++i) {
    const T* left = items<T>(a) + (i * down(a));
    T* __restrict out = items<T>(c) + (i * c.stride);
    if (b.transposed || n < kShortAxis) {
      for (std::int64_t j = 0; j < n; ++j) {
        const T* right = items<T>(b) + (j * across(b));
        T sum = accumulate ? out[j] : 0;
        for (std::int64_t p = 0; p < k; ++p) sum += left[p * across(a)] * right[p * down(b)];
        out[j] = sum;
      }
    } else {
      if (!accumulate) std::fill_n(out, n, T{0});
      for (std::int64_t p = 0; p < k; ++p) {
        const T factor = left[p * across(a)];
        const T* right = items<T>(b) + (p * b.stride);
        for (std::int64_t j = 0; j < n; ++j) out[j] += factor * right[j];
      }
    }
  }
}

bool multiply_by_onednn(const Product& product) {
  const auto& [dtype, m, n, k, a, b, c, accumulate] = product;
  omp_set_num_threads(1);
  return dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', m, n, k, 1, items<float>(a),
                    a.stride, items<float>(b), b.stride, accumulate ? 1 : 0, items<float>(c),
                    c.stride) == dnnl_success;
}

void multiply_by_openblas(const Product& product) {
  const auto& [dtype, m, n, k, a, b, c, accumulate] = product;
  cblas_dgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
              b.transposed ? CblasTrans : CblasNoTrans, m, n, k, 1, items<double>(a), a.stride,
              items<double>(b), b.stride, accumulate ? 1 : 0, items<double>(c), c.stride);
}

enum class Way : std::uint8_t { kLoops, kThin, kLibrary };

Way way_of(const Product& product) {
  // Up to so many multiplications, a call costs more than it saves.
  constexpr std::int64_t kTiny = 256;
  if (product.m * product.n * product.k <= kTiny) return Way::kLoops;
  if (is_thin(product)) return Way::kThin;
  return product.m == 1 ? Way::kLoops : Way::kLibrary;
}

}  // namespace

void Blas::prepare() {
  // A product with few rows and a transposed right side has kernels of its own.
  constexpr std::int64_t kSize = 32;
  std::vector<float> in(kSize * kSize);
  std::vector<float> out(in.size());
  const Matrix left{reinterpret_cast<std::byte*>(in.data()), kSize};
  for (const std::int64_t rows : {kSize, std::int64_t{4}}) {
    multiply_by_onednn({DType::kFloat32,
                        rows,
                        kSize,
                        kSize,
                        left,
                        {left.data, kSize, true},
                        {reinterpret_cast<std::byte*>(out.data()), kSize},
                        false});
  }
  ready_.store(true, std::memory_order_release);
}

bool Blas::uses_onednn(const Product& product) {
  return product.dtype == DType::kFloat32 && way_of(product) == Way::kLibrary;
}

bool Blas::multiply(const Product& product) {
  const Way way = way_of(product);
  if (way == Way::kThin) {
    multiply_thin(product);
  } else if (product.dtype == DType::kInt32) {
    multiply_by_loops<std::uint32_t>(product);
  } else if (product.dtype == DType::kInt64) {
    multiply_by_loops<std::uint64_t>(product);
  } else if (product.dtype == DType::kFloat32) {
    if (way == Way::kLibrary) return multiply_by_onednn(product);
    multiply_by_loops<float>(product);
  } else if (way == Way::kLoops) {
    multiply_by_loops<double>(product);
  } else {
    openblas_calls_.acquire();
    multiply_by_openblas(product);
    openblas_calls_.release();
  }
  return true;
}

}  // namespace opchain::daemon
