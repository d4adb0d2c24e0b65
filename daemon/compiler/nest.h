// Nested loops over several strided arrays at once.
#pragma once

#include <array>
#include <cstdint>

#include "core/tensor_view.h"

namespace opchain::daemon {

// In bytes, for each array. Unused entries are 0.
using Offsets = std::array<std::int64_t, 16>;

struct Axis {
  std::int64_t extent = 1;
  Offsets strides = {};
};

// An axis shorter than this isn't worth a vector loop of its own.
inline constexpr std::int64_t kShortAxis = 8;

// A call or a row of a kernel costs about as much as this many elements.
inline constexpr std::int64_t kRowOverhead = 16;

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

inline std::int64_t item_bytes(DType dtype) { return static_cast<std::int64_t>(item_size(dtype)); }

inline std::int64_t byte_stride(const TensorView& view, std::size_t axis) {
  return view.strides[axis] * item_bytes(view.dtype);
}

// Whether `outer` carries on where `inner` ends, in every array.
bool continues(const Axis& outer, const Axis& inner);

// The axes run from outermost to innermost, and none is empty.
class Nest {
 public:
  // Adds an innermost axis, merged with the one before if possible. An extent of 1 is dropped.
  void append(const Axis& axis);
  // An axis of extent 1 if there is none at `index`.
  Axis remove(std::size_t index);
  Axis remove_innermost() { return remove(axes_.size() - 1); }
  // Removes the axis that is best for an inner loop over `array`: of those that aren't short, the
  // one with the least stride; failing that, the longest.
  Axis remove_tightest(std::size_t array);

  std::span<const Axis> axes() const { return axes_; }
  std::int64_t size() const;

  // Of an array's element at a row-major position.
  std::int64_t offset(std::int64_t position, std::size_t array) const {
    std::int64_t sum = 0;
    for (std::size_t i = axes_.size(); i-- > 0;) {
      sum += (i == 0 ? position : position % axes_[i].extent) * axes_[i].strides[array];
      if (i > 0) position /= axes_[i].extent;
    }
    return sum;
  }

 private:
  absl::InlinedVector<Axis, 3> axes_;
};

}  // namespace opchain::daemon
