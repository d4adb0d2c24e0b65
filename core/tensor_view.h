// A tensor's type, and a strided window on memory that something else owns.
#pragma once

#include <absl/container/inlined_vector.h>
#include <opchain/shape.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "core/status.h"

namespace opchain {

using Dims = absl::InlinedVector<std::int64_t, 4>;

struct TensorSpec {
  DType dtype = DType::kFloat64;
  Dims shape;

  static TensorSpec of(const TensorInfo& info) {
    return {info.dtype, Dims(info.shape.begin(), info.shape.end())};
  }

  // These can't overflow for a spec that has passed validate().
  std::int64_t size() const {
    std::int64_t product = 1;
    for (const std::int64_t extent : shape) product *= extent;
    return product;
  }
  std::size_t bytes() const { return static_cast<std::size_t>(size()) * item_size(dtype); }

  TensorInfo info(std::string name = {}) const {
    return {std::move(name), dtype, Shape(shape.begin(), shape.end())};
  }

  bool operator==(const TensorSpec&) const = default;
};

// Refuses a negative extent, and a rank or size past Limits. Zero extents count as 1 here, so that
// no stride of an empty tensor can overflow either.
Status validate(const TensorSpec& spec);

// "(2, 3)" and "float32(2, 3)".
std::string to_string(std::span<const std::int64_t> shape);
std::string to_string(const TensorSpec& spec);

struct TensorView : TensorSpec {
  // In elements. They may be negative, and are 0 along a broadcast axis.
  Dims strides;
  // The element whose indices are all 0.
  std::byte* data = nullptr;

  // Whether the elements are row-major with no gaps.
  bool dense() const;
};

// For a view whose data is only an offset. It is never followed, and no view leaves it far behind.
inline std::byte* imaginary_origin() {
  return reinterpret_cast<std::byte*>(std::uintptr_t{1} << 62);  // NOLINT(*-int-to-ptr)
}

Dims dense_strides(const Dims& shape);
TensorView dense_view(const TensorSpec& spec, std::byte* data);

// Copies `count` elements, from row-major position `first` on, to `out`. The view is host memory.
void copy_elements(const TensorView& view, std::int64_t first, std::int64_t count, std::byte* out);

// Turns every byte other than 0 into 1, as bool data from outside needs.
void normalize_bools(std::span<std::byte> bytes);

}  // namespace opchain
