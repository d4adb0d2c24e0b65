// Kernels from the generator, their cache, and their launches.
#pragma once

#include "daemon/compiler/expression.h"
#include "daemon/compiler/gpu_spec.h"
#include "daemon/devices/cuda/jobs/jobs.h"

namespace opchain::daemon::cuda {

class GeneratedKernel;

// The loops of a kernel, from outermost to innermost, over its arrays.
struct Loops {
  using Axes = absl::InlinedVector<Axis, 3>;

  // Not empty.
  Axes kept;
  // Empty only if there is no fold. The rest is as gpu_spec.h describes.
  Axes folded = {};
  unsigned team = 1;
  unsigned parts = 1;
};

std::int64_t size_of(std::span<const Axis> axes);

// The expression's graph and scalars.
GpuSpec gpu_spec_of(const Expression& expression);
// One input, converted.
GpuSpec conversion_spec(DType from, DType to);

// One launch of a generated kernel. Neither the kernel nor the grid depends on addresses.
class Pass {
 public:
  // Fills in the ranks, the stride classes and the width of `spec`.
  Pass(Generated& generated, GpuSpec spec, const Loops& loops);

  // As for a Job.
  bool ready() const;
  Status prepare();

  void set(GpuParameter::Word word, std::uint64_t value) { words_[word] = value; }
  // `origins` has each array's first element. That of a scalar is in host memory.
  void emit(Launcher& launcher, std::span<std::byte* const> origins, Fault* fault = nullptr);

 private:
  void describe_axis(const GpuSpec& spec, std::size_t number, const Axis& axis);

  std::shared_ptr<GeneratedKernel> kernel_;
  Grid grid_;
  absl::InlinedVector<std::uint64_t, 32> words_;
  // Whether the strides keep every row of the dense arrays as aligned as the first.
  bool rows_are_aligned_ = true;
};

}  // namespace opchain::daemon::cuda
