#include "daemon/compiler/nest.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>

namespace opchain::daemon {

bool continues(const Axis& outer, const Axis& inner) {
  return std::ranges::equal(
      outer.strides, inner.strides,
      [&](std::int64_t above, std::int64_t below) { return above == below * inner.extent; });
}

void Nest::append(const Axis& axis) {
  if (axis.extent == 1) return;
  if (!axes_.empty() && continues(axes_.back(), axis)) {
    axes_.back() = {axes_.back().extent * axis.extent, axis.strides};
  } else {
    axes_.push_back(axis);
  }
}

Axis Nest::remove(std::size_t index) {
  if (index >= axes_.size()) return {};
  const Axis axis = axes_[index];
  axes_.erase(axes_.begin() + index);
  return axis;
}

Axis Nest::remove_tightest(std::size_t array) {
  const auto badness = [array](const Axis& axis) {
    // A broadcast axis says nothing about where the array's neighbouring elements are.
    const std::int64_t stride = std::abs(axis.strides[array]);
    return std::tuple(-std::min(axis.extent, kShortAxis), stride == 0, stride);
  };
  return remove(std::ranges::min_element(axes_, {}, badness) - axes_.begin());
}

std::int64_t Nest::size() const {
  std::int64_t product = 1;
  for (const Axis& axis : axes_) product *= axis.extent;
  return product;
}

}  // namespace opchain::daemon
