// The arguments and results that Group's collectives and Rank's have in common.
#pragma once

#include <fmt/ranges.h>
#include <nanobind/stl/string_view.h>
#include <opchain/group.h>

#include <array>

#include "client/python/src/call.h"
#include "client/python/src/tree.h"
#include "core/text.h"

namespace opchain::python {

using Counts = std::optional<Shape>;
using CountTable = std::optional<std::vector<Shape>>;

inline Reduction reduction_of(std::string_view op) {
  constexpr int kCount = static_cast<int>(Reduction::kXor) + 1;
  std::array<std::string_view, kCount> names;
  for (int n = 0; n < kCount; ++n) {
    names[n] = to_string(static_cast<Reduction>(n));
    if (names[n] == op) return static_cast<Reduction>(n);
  }
  throw invalid("there is no reduction {}; there are {}", quote(op), fmt::join(names, ", "))
      .error();
}

inline Split split_of(std::int64_t axis, const Counts& counts) {
  return {axis, counts.value_or(Shape())};
}

// What isn't a Tensor yet goes to `device`.
inline Tensor tensor_on(Call& call, const Device& device, nb::handle x) {
  if (Array::of(x) == nullptr) call.place(device);
  return call.tensor(x);
}

inline detail::Tensors tensors_on(Call& call, const Device& device, const Objects& leaves) {
  detail::Tensors tensors;
  tensors.reserve(leaves.size());
  for (const nb::object& leaf : leaves) tensors.push_back(tensor_on(call, device, leaf));
  return tensors;
}

// A result is a base of its own, so no write to it can reach an input.
inline TensorObject own(Tensor tensor) { return Array::make(std::move(tensor), true); }

inline nb::object filled(const Tree& tree, detail::Tensors tensors) {
  Objects leaves;
  for (Tensor& tensor : tensors) leaves.push_back(own(std::move(tensor)).object);
  return tree.fill(leaves);
}

}  // namespace opchain::python
