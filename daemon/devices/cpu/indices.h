// The index tensors of `take` and the scatters, as byte offsets into the tensor that they address.
#pragma once

#include "daemon/compiler/nest.h"
#include "daemon/devices/device.h"

namespace opchain::daemon {

// They split `x` into outer axes, indexed axes, and a slice of the rest.
class Indices {
 public:
  static constexpr std::int64_t kBatch = 2048;

  Indices(const TensorView& x, const Attributes& attributes,
          std::span<const TensorView* const> indices);

  // Once they are broadcast together.
  std::int64_t count() const { return count_; }
  Nest outer() const;
  // The first one.
  TensorView slice() const;

  // Checks up to kBatch of them, from row-major position `first` on.
  Status resolve(std::int64_t first, std::span<std::int64_t> offsets) const;

  // An index tensor, as evenly spaced runs. Its strides are in elements.
  struct Runs {
    DType dtype;
    const std::byte* data;
    Nest starts = {};
    Axis run = {};
  };

 private:
  const TensorView& x_;
  std::size_t axis_;
  std::int64_t count_ = 1;
  absl::InlinedVector<Runs, 1> indices_;
};

}  // namespace opchain::daemon
