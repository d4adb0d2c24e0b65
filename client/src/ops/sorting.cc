#include "opchain/sorting.h"

#include <algorithm>

#include <bit>
#include <cmath>

#include "client/src/ops/compose.h"
#include "core/limits.h"

namespace opchain {

using namespace detail;

namespace {

// The worker sorts along the last axis.
Tensor sorted_along(std::string_view op, const Tensor& x, std::int64_t axis, bool descending) {
  const Attributes attributes{.descending = descending};
  if (axis == -1) return call(op, {x}, attributes);
  checked_axis(op, x, axis);
  return moveaxis(call(op, {moveaxis(x, axis, -1)}, attributes), -1, axis);
}

// The best of each block, as a sort would have it: NaN is the greatest.
Tensor best_of_blocks(const Tensor& blocks, bool largest) {
  if (largest || kind_of(blocks.dtype()) != Kind::kReal) {
    return largest ? max(blocks, -1) : min(blocks, -1);
  }
  const Tensor missing = isnan(blocks);
  return where(all(missing, -1), NAN, min(where(missing, INFINITY, blocks), -1));
}

// Of the k best along the last axis. However a row is cut into blocks, they are in the k blocks
// whose own best are the best, so of a long row only those and the odd end are sorted.
Tensor best_positions(const Tensor& x, std::int64_t k, bool largest) {
  constexpr std::int64_t kLeastBlock = 8;
  const std::size_t last = x.ndim() - 1;
  const auto first_k = [&](const Tensor& keys) {
    return sliced(argsort(keys, -1, largest), last, Slice{.stop = k});
  };
  Shape shape = x.shape();
  const std::int64_t extent = shape[last];
  const auto length = static_cast<std::int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(k == 0 ? 0 : std::sqrt(extent / k))));
  if (length < kLeastBlock || x.size() == 0 || x.ndim() == Limits::kMaxRank) return first_k(x);

  const std::int64_t whole = extent / length * length;
  shape[last] = extent / length;
  shape.push_back(length);
  const Tensor blocks = reshape(sliced(x, last, Slice{.stop = whole}), shape);
  const Tensor starts = sort(first_k(best_of_blocks(blocks, largest))) * length;
  shape.pop_back();
  shape[last] = k * length;
  const Tensor within = reshape(expand_dims(starts, -1) + arange(length, x.device()), shape);
  shape[last] = extent - whole;
  const Tensor candidates =
      concat({within, broadcast_to(arange(whole, extent, 1, x.device()), shape)}, -1);
  return take_along_axis(candidates, first_k(take_along_axis(x, candidates)));
}

// The runs of equal elements in a sorted vector.
struct Runs {
  explicit Runs(const Tensor& sorted)
      : begins(
            concat({ones({std::min<std::int64_t>(sorted.size(), 1)}, DType::kBool, sorted.device()),
                    sorted[Slice{.start = 1}] != sorted[Slice{.stop = -1}]})),
        starts(positions(begins)),
        values(take(sorted, starts)) {}

  Tensor counts() const {
    const Tensor edges = concat({starts, full({1}, begins.size(), begins.device())});
    return edges[Slice{.start = 1}] - edges[Slice{.stop = -1}];
  }

  // `order` is the argsort of the flattened x.
  Tensor inverse(const Tensor& x, const Tensor& order) const {
    return reshape(scatter(zeros_like(order), {order}, cumulative_sum(begins) - 1), x.shape());
  }

  Tensor begins;
  Tensor starts;
  Tensor values;
};

}  // namespace

Tensor sort(const Tensor& x, std::int64_t axis, bool descending) {
  return sorted_along("sort", x, axis, descending);
}
Tensor argsort(const Tensor& x, std::int64_t axis, bool descending) {
  return sorted_along("argsort", x, axis, descending);
}

Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right) {
  const DType dtype = promote(sorted.dtype(), values.dtype());
  return call("searchsorted", {converted(sorted, dtype), converted(values, dtype)},
              {.right = right});
}

TopK top_k(const Tensor& x, std::int64_t k, std::int64_t axis, bool largest) {
  const std::size_t along = checked_axis("top_k", x, axis);
  if (const std::int64_t extent = spec_of(x).shape[along]; k < 0 || k > extent) {
    check("top_k", x, invalid("k is {}, and axis {} has size {}", k, along, extent));
  }
  const Tensor indices =
      copy(moveaxis(best_positions(moveaxis(x, axis, -1), k, largest), -1, axis));
  return {take_along_axis(x, indices, axis), indices};
}

Unique unique_all(const Tensor& x) {
  const Tensor flat = flattened(x);
  const Tensor order = argsort(flat);
  const Runs runs(take(flat, order));
  return {runs.values, take(order, runs.starts), runs.inverse(x, order), runs.counts()};
}

Unique unique_inverse(const Tensor& x) {
  const Tensor flat = flattened(x);
  const Tensor order = argsort(flat);
  const Runs runs(take(flat, order));
  return {runs.values, {}, runs.inverse(x, order), {}};
}

Unique unique_counts(const Tensor& x) {
  const Runs runs(sort(flattened(x)));
  return {runs.values, {}, {}, runs.counts()};
}

Tensor unique_values(const Tensor& x) { return Runs(sort(flattened(x))).values; }

}  // namespace opchain
