// One matrix product on the calling thread.
#pragma once

#include <opchain/dtype.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <semaphore>

namespace opchain::daemon {

struct Matrix {
  std::byte* data;
  // In elements: between rows, or between columns if `transposed`. The other stride is 1.
  std::int64_t stride;
  bool transposed = false;
};

// c = a b, or c += a b, where a is m by k and b is k by n. No size is 0.
struct Product {
  DType dtype;  // int32, int64, float32 or float64.
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  Matrix a;
  Matrix b;
  Matrix c;  // Not transposed.
  bool accumulate;
};

// Thread-safe. float32 goes to oneDNN and float64 to OpenBLAS, unless they are thin. What is
// left goes to loops.
class Blas {
 public:
  // oneDNN generates its kernels when first called, which takes some 60 ms. Until ready(), a
  // product that uses it belongs on a pool thread, after prepare().
  static bool uses_onednn(const Product& product);
  bool ready() const { return ready_.load(std::memory_order_acquire); }
  void prepare();

  // False if the library ran out of memory.
  [[nodiscard]] bool multiply(const Product& product);

 private:
  // OpenBLAS has a table of 128 buffers, and a call takes one.
  static constexpr std::ptrdiff_t kMaxOpenBlasCalls = 120;

  std::atomic<bool> ready_ = false;
  std::counting_semaphore<> openblas_calls_{kMaxOpenBlasCalls};
};

}  // namespace opchain::daemon
