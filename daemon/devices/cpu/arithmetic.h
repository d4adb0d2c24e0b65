// The sums and products of the ops that aren't generated.
#pragma once

#include "core/half.h"
#include "core/ops/promotion.h"

namespace opchain::daemon {

// What a T is added and multiplied in. Integers wrap, and any sum of bools is whether one is true.
template <class T>
using Wide = std::conditional_t<std::same_as<T, bool>, bool,
                                std::conditional_t<std::integral<T>, std::uint64_t, double>>;

template <class T>
Wide<T> widen(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<Wide<T>>(+value);
  } else {
    return Half<T>::decode(value);
  }
}

template <class T>
T narrow(Wide<T> value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<T>(value);
  } else {
    return Half<T>::encode(value);
  }
}

}  // namespace opchain::daemon
