// One pass of a pointwise kernel over arrays of any strides.
#pragma once

#include <array>

#include "daemon/devices/cpu/kernel_finder.h"
#include "daemon/devices/cpu/nest.h"

namespace opchain::daemon {

// Picks the two axes that the kernel covers, and cuts the arrays into blocks of those.
class Sweep {
 public:
  // The inputs, and then the output.
  using Arrays = std::array<std::byte*, SingleOp::kMaxInputs + 1>;

  // Sets the stride classes of `single`.
  Sweep(Nest nest, const Arrays& arrays, SingleOp& single);

  // Comes before all that follows. The kernel outlives the sweep.
  void bind(const Kernel& kernel);

  // In the units of cost(), and saturated well below the largest integer.
  std::int64_t work() const { return work_; }
  std::int64_t tiles() const;
  Status run(std::int64_t tile) const;

 private:
  Nest outer_;
  Axis rows_;
  Axis columns_;
  Arrays arrays_;
  bool transposes_ = false;

  const Kernel* kernel_ = nullptr;
  std::int64_t work_ = 0;
  std::int64_t block_rows_ = 0;
  std::int64_t block_columns_ = 0;
  std::int64_t blocks_ = 1;
  std::int64_t blocks_per_tile_ = 1;
};

Status division_by_zero();

}  // namespace opchain::daemon
