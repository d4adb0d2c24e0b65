// One pass of a pointwise kernel over arrays of any strides.
#pragma once

#include <algorithm>

#include "daemon/compiler/nest.h"
#include "daemon/devices/cpu/kernel_finder.h"

namespace opchain::daemon {

// Picks the two axes that the kernel covers, and cuts the arrays into blocks of those.
class Sweep {
 public:
  // In the kernel's order, as are the arrays of the nest.
  using Arrays = absl::InlinedVector<std::byte*, 4>;

  // Sets the stride classes of `spec`.
  Sweep(Nest nest, Arrays arrays, KernelSpec& spec);

  // Comes before all that follows. The kernel outlives the sweep.
  void bind(const Kernel& kernel);

  void move_to(const Arrays& arrays) { std::ranges::copy(arrays, arrays_.begin()); }

  // As total_work() gives it.
  std::int64_t work() const { return work_; }
  std::int64_t tiles() const;
  Status run(std::int64_t tile) const;

 private:
  Status run_block(std::int64_t outer, std::int64_t row, std::int64_t column) const;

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

}  // namespace opchain::daemon
