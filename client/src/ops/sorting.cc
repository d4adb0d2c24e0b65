#include "opchain/sorting.h"

#include <algorithm>

#include "client/src/ops/compose.h"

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
  const Tensor indices = copy(sliced(argsort(x, axis, largest), along, Slice{.stop = k}));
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
