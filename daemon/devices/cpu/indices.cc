#include "daemon/devices/cpu/indices.h"
#include "daemon/devices/primitives.h"

#include <algorithm>
#include <utility>

#include "core/dispatch.h"
#include "core/ops/axes.h"

namespace opchain::daemon {
namespace {

template <class T>
Status add_offsets(const TensorView& indices, std::int64_t first, const TensorView& x,
                   std::size_t axis, std::span<std::int64_t> offsets) {
  std::array<T, Indices::kBatch> given;
  copy_elements(indices, first, std::ssize(offsets), reinterpret_cast<std::byte*>(given.data()));
  const std::int64_t extent = x.shape[axis];
  const std::int64_t stride = byte_stride(x, axis);
  const auto from_start = [extent](T index) {
    return static_cast<std::uint64_t>(+index) + (std::cmp_less(index, 0) ? extent : 0);
  };
  // One check at the end keeps branches out of the loop.
  std::uint64_t furthest = 0;
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    const std::uint64_t index = from_start(given[i]);
    furthest = std::max(furthest, index);
    offsets[i] = static_cast<std::int64_t>(offsets[i] + (index * stride));
  }
  if (offsets.empty() || std::cmp_less(furthest, extent)) return {};
  const auto is_outside = [&](T index) {
    return std::cmp_greater_equal(from_start(index), extent);
  };
  return index_out_of_range(+*std::ranges::find_if(given, is_outside), axis, extent);
}

}  // namespace

Indices::Indices(const TensorView& x, const Attributes& attributes,
                 std::span<const TensorView* const> indices)
    : x_(x), axis_(indexed_axis(attributes, x.shape.size())) {
  const Dims shape = index_shape(indices);
  for (const TensorView* index : indices) indices_.push_back(broadcast_view(*index, shape));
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
