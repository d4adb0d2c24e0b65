// Counter-based random numbers. They are a pure function of a key and a position, so they are the
// same on any worker, with any number of threads. Use a key once, and split it for more.
#pragma once

#include "opchain/operand.h"

namespace opchain::random {

// A key is a uint64 tensor of no dimensions.
Tensor key(std::uint64_t seed, const Device& device);
// A vector of new keys.
Tensor split(const Tensor& key, std::int64_t count = 2);
// A new key for each integer of `data`, such as a step's number.
Tensor fold_in(const Tensor& key, Operand data);

// As uint64: Threefry-2x32-20 of each row-major position.
Tensor bits(const Tensor& key, const Shape& shape);
// In [0, 1).
Tensor uniform(const Tensor& key, const Shape& shape, DType dtype = DType::kFloat64);
Tensor normal(const Tensor& key, const Shape& shape, DType dtype = DType::kFloat64);
// In [low, high). The bias is below (high - low) / 2^64. For every uint64, there is bits().
Tensor integers(const Tensor& key, const Shape& shape, Scalar low, Scalar high,
                DType dtype = DType::kInt64);
// 0 to count - 1, shuffled.
Tensor permutation(const Tensor& key, std::int64_t count);

}  // namespace opchain::random
