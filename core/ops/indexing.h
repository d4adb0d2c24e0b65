// Basic indexing, for the `index` op and for partial loads.
#pragma once

#include <opchain/shape.h>

#include "core/status.h"
#include "core/tensor_view.h"

namespace opchain {

// The elements that an index selects, in the units of the strides that it was applied to.
struct Selection {
  Dims shape;
  Dims strides;
  std::int64_t offset = 0;  // 0 if nothing is selected.
};

// NumPy's rules: slices are clipped, and a position out of range is an error.
Result<Selection> select(const Dims& shape, const Dims& strides, const Index& index);

}  // namespace opchain
