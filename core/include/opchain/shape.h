// Shapes and basic indices.
#pragma once

#include <opchain/dtype.h>

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace opchain {

using Shape = std::vector<std::int64_t>;

// Python's start:stop:step. Slice{} is the whole axis, and Slice{.step = -1} reverses it.
struct Slice {
  std::optional<std::int64_t> start = {};
  std::optional<std::int64_t> stop = {};
  std::int64_t step = 1;
};

inline constexpr struct NewAxis {
} kNewAxis;
inline constexpr struct Ellipsis {
} kEllipsis;

// Python's x[1, 2:5, None, ...] is x[{1, Slice{2, 5}, kNewAxis, kEllipsis}].
using IndexEntry = std::variant<std::int64_t, Slice, NewAxis, Ellipsis>;
using Index = std::vector<IndexEntry>;

// A tensor as a file's header describes it. The one tensor of an .npy file has an empty name.
struct TensorInfo {
  std::string name;
  DType dtype = DType::kFloat64;
  Shape shape;

  bool operator==(const TensorInfo&) const = default;
};

}  // namespace opchain
