// cuBLASLt, which is loaded when the first product of floats needs it.
#pragma once

#include <compare>
#include <map>

#include "daemon/devices/cuda/jobs/jobs.h"

namespace opchain::daemon::cuda {

// A strided batch of (m, k) matrices times (k, n) ones, into row-major ones. No size is 0, and
// strides are in elements. It has no padding.
struct Gemm {
  struct Operand {
    std::int64_t transposed = 0;
    // Between rows, or between columns if it is transposed.
    std::int64_t stride = 0;
    std::int64_t batch_stride = 0;
    // In bytes, of every matrix.
    std::int64_t alignment = 0;

    auto operator<=>(const Operand&) const = default;
  };

  std::int64_t dtype = 0;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batches = 1;
  Operand a;
  Operand b;
  Operand c;

  auto operator<=>(const Gemm&) const = default;
};

// The algorithm for one Gemm: the first that the library's heuristic names, which times nothing.
// Sums are never narrower than float32, and no operand is narrowed, as it would be by TF32.
class GemmPlan {
 public:
  virtual ~GemmPlan() = default;

  // False if the library has no such algorithm.
  virtual bool exists() const = 0;
  virtual std::size_t workspace_bytes() const = 0;
  // Thread-safe. The workspace is aligned to 256.
  virtual Status enqueue(const std::byte* a, const std::byte* b, std::byte* c, std::byte* workspace,
                         CUstream stream) const = 0;
};

class Blas {
 public:
  // Past so many, the plan that has gone unused for longest is forgotten.
  static constexpr std::size_t kMaxPlans = 1024;
  // What NVIDIA recommends for Hopper, and more than earlier GPUs need.
  static constexpr std::uint64_t kMaxWorkspaceBytes = std::uint64_t{32} << 20;

  class Library;

  explicit Blas(Context& context) : context_(context) {}

  // Null if there is none yet.
  std::shared_ptr<const GemmPlan> find(const Gemm& gemm);
  // Blocks.
  Result<std::shared_ptr<const GemmPlan>> plan(const Gemm& gemm);

 private:
  struct Cached {
    std::shared_ptr<const GemmPlan> plan;
    std::uint64_t last_use;
  };

  Context& context_;
  std::mutex loading_;
  std::shared_ptr<const Library> library_;

  std::mutex mutex_;
  std::map<Gemm, Cached> plans_;
  std::uint64_t uses_ = 0;
};

}  // namespace opchain::daemon::cuda
