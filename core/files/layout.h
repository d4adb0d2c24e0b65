// Where a file keeps its tensors. A format only translates between a header and this.
#pragma once

#include <opchain/shape.h>

#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "core/tensor_view.h"

namespace opchain::files {

static_assert(std::endian::native == std::endian::little, "files and the wire are little-endian");

struct Placement {
  std::int64_t offset = 0;  // From the start of the file.
  std::int64_t bytes = 0;
  bool column_major = false;
  bool big_endian = false;
};

// What a header says. Every tensor has passed validate(), and lies within the file.
struct Contents {
  std::vector<TensorInfo> tensors;
  std::vector<Placement> placements;
};

// A file to be written: its first bytes, and a place for each tensor in the order given.
struct Blueprint {
  std::string header;
  std::vector<Placement> placements;
};

}  // namespace opchain::files
