// Nested containers of tensors, as composite ops and gradients take and give them.
//
// A tree is a Tensor; a std::optional, pair, tuple, vector, array or string-keyed map of trees; or
// a copyable struct that lists its trees: `auto tensors() { return std::tie(weight, bias); }`. An
// empty Tensor is a part of the structure, and no leaf.
#pragma once

#include <opchain/tensor.h>

#include <optional>
#include <ranges>
#include <string>
#include <tuple>

namespace opchain::detail {

using Tensors = std::vector<Tensor>;

// A handle that is not empty, and is never used.
const Tensor& placeholder();

// Calls `visit` on each leaf, and appends to `structure` all else that tells two Ts apart.
template <class T, class Visit>
void walk(T& tree, std::string& structure, const Visit& visit) {
  if constexpr (std::same_as<T, Tensor>) {
    structure += tree ? 'T' : '-';
    if (tree) visit(tree);
  } else if constexpr (std::same_as<T, const std::string>) {
    structure += std::to_string(tree.size()) + ':' + tree;
  } else if constexpr (requires { tree.tensors(); }) {
    auto members = tree.tensors();
    walk(members, structure, visit);
  } else if constexpr (requires { tree.has_value(); }) {
    structure += tree ? '?' : '!';
    if (tree) walk(*tree, structure, visit);
  } else if constexpr (std::ranges::range<T>) {
    for (auto& element : tree) walk(element, structure += ',', visit);
    structure += ']';
  } else {
    static_assert(
        requires { std::tuple_size<T>::value; }, "see <opchain/tree.h> for what a tree is");
    std::apply([&](auto&... elements) { (walk(elements, structure, visit), ...); }, tree);
  }
}

// A tree without its leaves.
template <class T>
class Skeleton {
 public:
  // Moves the leaves to the end of `leaves`.
  Skeleton(T tree, Tensors& leaves) : tree_(std::move(tree)) {
    walk(tree_, structure_,
         [&](Tensor& leaf) { leaves.push_back(std::exchange(leaf, placeholder())); });
  }

  // Takes as many leaves as it needs.
  T fill(Tensors::iterator leaf) const {
    T tree = tree_;
    std::string ignored;
    walk(tree, ignored, [&](Tensor& place) { place = std::move(*leaf++); });
    return tree;
  }
  T fill(Tensors leaves) const { return fill(leaves.begin()); }

  // The leaves of `tree`, which `what` names if its structure differs.
  Tensors match(T tree, const char* what) const {
    Tensors leaves;
    if (Skeleton(std::move(tree), leaves).structure_ == structure_) return leaves;
    throw Error(ErrorCode::kInvalidArgument, std::string(what) + " has another structure");
  }

 private:
  T tree_;
  std::string structure_;
};

}  // namespace opchain::detail
