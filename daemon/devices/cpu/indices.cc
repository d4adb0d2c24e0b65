#include "daemon/devices/cpu/indices.h"

#include <algorithm>
#include <utility>

#include "core/dispatch.h"
#include "core/ops/axes.h"
#include "daemon/devices/primitives.h"

namespace opchain::daemon {
namespace {

// Calls `visit` with each run's first index, the step to the next, and the run's part of `offsets`.
template <class T>
void for_each_run(const Indices::Runs& indices, std::int64_t first, std::span<std::int64_t> offsets,
                  auto visit) {
  const std::int64_t length = indices.run.extent;
  const std::int64_t step = indices.run.strides[0];
  for (std::int64_t run = first / length, at = first % length; !offsets.empty(); ++run, at = 0) {
    const std::int64_t count = std::min(length - at, std::ssize(offsets));
    visit(reinterpret_cast<const T*>(indices.data) + indices.starts.offset(run, 0) + (at * step),
          step, offsets.first(count));
    offsets = offsets.subspan(count);
  }
}

template <class T>
Status add_offsets(const Indices::Runs& indices, std::int64_t first, const TensorView& x,
                   std::size_t axis, std::span<std::int64_t> offsets) {
  const std::int64_t extent = x.shape[axis];
  const std::int64_t stride = byte_stride(x, axis);
  const auto from_start = [extent](T index) {
    return static_cast<std::uint64_t>(+index) + (std::cmp_less(index, 0) ? extent : 0);
  };
  // One check at the end keeps branches out of the loop.
  std::uint64_t furthest = 0;
  const auto moved = [&](std::int64_t offset, T given) {
    const std::uint64_t index = from_start(given);
    furthest = std::max(furthest, index);
    return static_cast<std::int64_t>(offset + (index * stride));
  };
  for_each_run<T>(indices, first, offsets, [&](const T* given, std::int64_t step, auto own) {
    if (step == 0) {
      const std::uint64_t shared = moved(0, *given);
      for (std::int64_t& offset : own) offset = static_cast<std::int64_t>(offset + shared);
    } else {
      for (std::int64_t i = 0; i < std::ssize(own); ++i) own[i] = moved(own[i], given[i * step]);
    }
  });
  if (offsets.empty() || std::cmp_less(furthest, extent)) return {};

  Status status;
  for_each_run<T>(indices, first, offsets, [&](const T* given, std::int64_t step, auto own) {
    for (std::int64_t i = 0; i < std::ssize(own) && status.ok(); ++i) {
      if (std::cmp_less(from_start(given[i * step]), extent)) continue;
      status = index_out_of_range(+given[i * step], axis, extent);
    }
  });
  return status;
}

}  // namespace

Indices::Indices(const TensorView& x, const Attributes& attributes,
                 std::span<const TensorView* const> indices)
    : x_(x), axis_(indexed_axis(attributes, x.shape.size())) {
  const Dims shape = index_shape(indices);
  for (const std::int64_t extent : shape) count_ *= extent;
  for (const TensorView* index : indices) {
    Runs& runs = indices_.emplace_back(index->dtype, index->data);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      runs.starts.append({shape[axis], {broadcast_stride(*index, axis, shape.size())}});
    }
    runs.run = runs.starts.remove_innermost();
  }
}

Nest Indices::outer() const {
  Nest nest;
  for (std::size_t axis = 0; axis < axis_; ++axis) {
    nest.append({x_.shape[axis], {byte_stride(x_, axis)}});
  }
  return nest;
}

TensorView Indices::slice() const {
  const std::size_t first = axis_ + indices_.size();
  return {{x_.dtype, Dims(x_.shape.begin() + first, x_.shape.end())},
          Dims(x_.strides.begin() + first, x_.strides.end()),
          x_.data};
}

Status Indices::resolve(std::int64_t first, std::span<std::int64_t> offsets) const {
  std::ranges::fill(offsets, 0);
  for (std::size_t n = 0; n < indices_.size(); ++n) {
    OPCHAIN_RETURN_IF_FAILED(dispatch(indices_[n].dtype, [&]<class T>(std::type_identity<T>) {
      if constexpr (std::integral<T> && !std::same_as<T, bool>) {
        return add_offsets<T>(indices_[n], first, x_, axis_ + n, offsets);
      } else {
        return Status();
      }
    }));
  }
  return {};
}

}  // namespace opchain::daemon
