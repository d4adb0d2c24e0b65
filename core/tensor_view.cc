#include "core/tensor_view.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/dispatch.h"
#include "core/limits.h"

namespace opchain {
namespace {

template <std::int64_t kSize>
void copy_strided(const TensorView& view, std::int64_t first, std::int64_t count, std::byte* out) {
  constexpr std::int64_t kShortRun = 16;
  const std::span<const std::int64_t> shape = view.shape, strides = view.strides;
  const std::size_t last = shape.size() - 1;
  std::array<std::int64_t, Limits::kMaxRank> position;
  const std::byte* in = view.data;
  for (std::size_t axis = last + 1; axis-- > 0;) {
    position[axis] = first % shape[axis];
    first /= shape[axis];
    in += position[axis] * strides[axis] * kSize;
  }
  const std::int64_t step = strides[last] * kSize;
  while (true) {
    const std::int64_t run = std::min(count, shape[last] - position[last]);
    if (step == kSize && run > kShortRun) {
      std::memcpy(out, in, run * kSize);
    } else {
      for (std::int64_t i = 0; i < run; ++i) std::memcpy(out + (i * kSize), in + (i * step), kSize);
    }
    out += run * kSize;
    count -= run;
    if (count == 0) return;
    std::size_t axis = last;
    do {
      in -= position[axis] * strides[axis] * kSize;
      position[axis--] = 0;
    } while (position[axis] + 1 == shape[axis]);
    ++position[axis];
    in += strides[axis] * kSize;
  }
}

}  // namespace

Status validate(const TensorSpec& spec) {
  if (spec.shape.size() > Limits::kMaxRank) {
    return invalid("a tensor has at most {} dimensions, not {}", Limits::kMaxRank,
                   spec.shape.size());
  }
  auto bytes = static_cast<std::int64_t>(item_size(spec.dtype));
  for (const std::int64_t extent : spec.shape) {
    if (extent < 0) return invalid("shape {} has a negative size", to_string(spec.shape));
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(extent, 1), &bytes) ||
        bytes > Limits::kMaxTensorBytes) {
      return invalid("{} is too large: a tensor has at most 2^60 bytes", to_string(spec));
    }
  }
  return {};
}

std::string to_string(std::span<const std::int64_t> shape) {
  return fmt::format("({}{})", absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "");
}

std::string to_string(const TensorSpec& spec) {
  return fmt::format("{}{}", to_string(spec.dtype), to_string(spec.shape));
}

bool TensorView::dense() const {
  std::int64_t expected = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return size() == 0;
    expected *= shape[axis];
  }
  return true;
}

Dims dense_strides(const Dims& shape) {
  Dims strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

TensorView dense_view(const TensorSpec& spec, std::byte* data) {
  return {spec, dense_strides(spec.shape), data};
}

void copy_elements(const TensorView& view, std::int64_t first, std::int64_t count, std::byte* out) {
  if (count == 0) return;
  const auto item = static_cast<std::int64_t>(item_size(view.dtype));
  if (view.dense()) {
    std::memcpy(out, view.data + (first * item), count * item);
    return;
  }
  dispatch(view.dtype, [&]<class T>(std::type_identity<T>) {
    copy_strided<sizeof(T)>(view, first, count, out);
  });
}

void normalize_bools(std::span<std::byte> bytes) {
  for (std::byte& byte : bytes) byte = std::min(byte, std::byte{1});
}

}  // namespace opchain
