// The arithmetic of reductions.
#pragma once

#include "core/ops/collective.h"

namespace opchain::daemon {

struct Term {
  const std::byte* data;
  std::uint32_t host;
};

struct Folding {
  DType dtype;
  Reduction reduction;
  // What a mean is divided by: 1 for a partial result.
  std::uint32_t divisor = 1;
  // Whether `out` is a piece of something too large for the cache.
  bool streams = false;
};

// Combines each run of terms with one host from left to right, and then the runs in the same way,
// rounding to the dtype each time. One term is just copied, unless it is `out` itself. Bools come
// out as 0 or 1, whatever they were.
void fold_terms(const Folding& how, std::span<const Term> terms, std::byte* out, std::size_t bytes);

}  // namespace opchain::daemon
