#include "core/ops/indexing.h"

#include <algorithm>

#include "core/limits.h"

namespace opchain {
namespace {

struct Range {
  std::int64_t first;
  std::int64_t count;
};

Range clip(const Slice& slice, std::int64_t extent) {
  const bool forward = slice.step > 0;
  const std::int64_t low = forward ? 0 : -1;
  const std::int64_t high = extent + low;
  const auto bound = [&](const std::optional<std::int64_t>& given, std::int64_t otherwise) {
    return given ? std::clamp(*given < 0 ? *given + extent : *given, low, high) : otherwise;
  };
  const std::int64_t first = bound(slice.start, forward ? low : high);
  const std::int64_t distance = bound(slice.stop, forward ? high : low) - first;
  if (forward ? distance <= 0 : distance >= 0) return {0, 0};
  return {first, ((distance + (forward ? -1 : 1)) / slice.step) + 1};
}

template <class Entry>
std::size_t count(const Index& index) {
  return std::ranges::count_if(index, [](auto& at) { return std::holds_alternative<Entry>(at); });
}

}  // namespace

Result<Selection> select(const Dims& shape, const Dims& strides, const Index& index) {
  const std::size_t positions = count<std::int64_t>(index);
  const std::size_t indexed = positions + count<Slice>(index);
  if (count<Ellipsis>(index) > 1)
    return invalid(Cause::kIndex, "an index has at most one ellipsis");
  if (indexed > shape.size()) {
    return invalid(Cause::kIndex, "{} indices are too many for {} dimensions", indexed,
                   shape.size());
  }
  if (const std::size_t rank = shape.size() - positions + count<NewAxis>(index);
      rank > Limits::kMaxRank) {
    return invalid("a tensor has at most {} dimensions, not {}", Limits::kMaxRank, rank);
  }

  Selection selection;
  const auto append = [&](std::int64_t extent, std::int64_t stride) {
    selection.shape.push_back(extent);
    selection.strides.push_back(stride);
  };
  std::size_t axis = 0;
  const auto keep_until = [&](std::size_t end) {
    for (; axis < end; ++axis) append(shape[axis], strides[axis]);
  };
  for (const IndexEntry& entry : index) {
    if (const auto* position = std::get_if<std::int64_t>(&entry)) {
      if (*position < -shape[axis] || *position >= shape[axis]) {
        return invalid(Cause::kIndex, "index {} is out of range for axis {} of size {}", *position,
                       axis, shape[axis]);
      }
      selection.offset += (*position < 0 ? *position + shape[axis] : *position) * strides[axis];
      ++axis;
    } else if (const auto* slice = std::get_if<Slice>(&entry)) {
      if (slice->step == 0) return invalid("a slice's step can't be 0");
      const Range range = clip(*slice, shape[axis]);
      selection.offset += range.first * strides[axis];
      // A step that is never taken may be large enough to overflow.
      append(range.count, strides[axis] * (range.count > 1 ? slice->step : 1));
      ++axis;
    } else if (std::holds_alternative<NewAxis>(entry)) {
      append(1, 0);
    } else {
      keep_until(axis + shape.size() - indexed);
    }
  }
  keep_until(shape.size());
  if (std::ranges::contains(selection.shape, 0)) selection.offset = 0;
  return selection;
}

}  // namespace opchain
