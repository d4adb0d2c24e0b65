// Sorting, searching and distinct values. NaN comes after every number.
#pragma once

#include "opchain/operand.h"

namespace opchain {

Tensor sort(const Tensor& x, std::int64_t axis = -1, bool descending = false);
// Stable in either direction.
Tensor argsort(const Tensor& x, std::int64_t axis = -1, bool descending = false);
// Where each value would go in the rising vector `sorted`: before its equals, or to their right.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right = false);

struct TopK {
  Tensor values;
  Tensor indices;
};
// The best first. Among equals, the lower index is.
TopK top_k(const Tensor& x, std::int64_t k, std::int64_t axis = -1, bool largest = true);

// The lengths resolve later. Each NaN is distinct.
struct Unique {
  Tensor values;           // Sorted.
  Tensor indices;          // Of each one's first occurrence in the flattened x.
  Tensor inverse_indices;  // Into `values`, with the shape of x.
  Tensor counts;
};
Unique unique_all(const Tensor& x);
// These leave the fields that they don't name empty.
Unique unique_counts(const Tensor& x);
Unique unique_inverse(const Tensor& x);
Tensor unique_values(const Tensor& x);

}  // namespace opchain
