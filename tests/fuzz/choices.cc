#include "tests/fuzz/choices.h"

#include <cstring>
#include <limits>
#include <random>

#include "core/limits.h"

namespace opchain::fuzz {

std::string_view Choices::bytes(std::size_t most) {
  const std::string_view taken = rest_.substr(0, most);
  rest_.remove_prefix(taken.size());
  return taken;
}

std::uint64_t Choices::below(std::uint64_t bound) {
  if (bound <= 1) return 0;
  std::uint64_t value = 0;
  for (std::uint64_t range = bound - 1; range > 0 && !exhausted(); range >>= 8) {
    value = (value << 8) | static_cast<std::uint8_t>(bytes(1)[0]);
  }
  return value % bound;
}

std::int64_t Choices::edge() {
  const std::uint64_t magnitude = (std::uint64_t{1} << below(64)) + below(3) - 1;
  return static_cast<std::int64_t>(one_in(4) ? -magnitude : magnitude);
}

std::int64_t Choices::around(std::int64_t least, std::int64_t most) {
  if (one_in(32)) return edge();
  const auto first = static_cast<std::uint64_t>(least);
  return static_cast<std::int64_t>(first + below(static_cast<std::uint64_t>(most) - first + 1));
}

// Each new mix of dtypes costs a compilation, so a few are favoured.
DType Choices::dtype() {
  if (!one_in(4)) return pick({DType::kFloat32, DType::kInt64, DType::kFloat32, DType::kBool});
  return static_cast<DType>(1 + below(static_cast<std::uint64_t>(DType::kFloat64)));
}

Dims Choices::shape() {
  if (one_in(64)) return Dims(Limits::kMaxRank - below(2), 1);
  Dims shape(pick({1, 2, 2, 3, 0, 1, 2, 5}));
  for (std::int64_t& extent : shape) extent = one_in(16) ? around(0, 0) : pick({4, 3, 2, 1});
  // Enough to be vectorised, cut into tiles, fused and handed to the thread pool.
  if (!shape.empty() && one_in(4)) among(shape) = pick({17, 64, 300, 4099, 20'000});
  return shape;
}

Scalar Choices::scalar() {
  using Real = std::numeric_limits<double>;
  if (!one_in(3)) return around(0, 4);
  if (one_in(4)) return flip();
  if (one_in(4)) return static_cast<std::uint64_t>(edge());
  if (one_in(4))
    return pick({Real::infinity(), -Real::max(), Real::quiet_NaN(), Real::min(), -0.0});
  return static_cast<double>(around(-8, 8)) / 2;
}

Index Choices::index(const Dims& shape) {
  Index index;
  for (const std::int64_t extent : shape) {
    if (one_in(8)) index.push_back(flip() ? IndexEntry(kNewAxis) : IndexEntry(kEllipsis));
    if (one_in(8)) break;
    if (one_in(4)) {
      index.emplace_back(around(-extent, extent - 1));
      continue;
    }
    Slice slice;
    if (flip()) slice.start = around(-extent, extent);
    if (flip()) slice.stop = around(-extent, extent);
    if (flip()) slice.step = flip() ? pick({-1, 2, -3}) : around(1, extent);
    index.emplace_back(slice);
  }
  return index;
}

std::string noise(std::size_t bytes, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::string text(bytes, '\0');
  for (std::size_t at = 0; at < bytes; at += sizeof(std::uint64_t)) {
    const std::uint64_t word = random();
    std::memcpy(&text[at], &word, std::min(sizeof word, bytes - at));
  }
  return text;
}

std::vector<std::string> noisy_seeds(std::size_t count, std::size_t bytes) {
  std::vector<std::string> seeds;
  while (seeds.size() < count) seeds.push_back(noise(bytes, seeds.size()));
  return seeds;
}

}  // namespace opchain::fuzz
