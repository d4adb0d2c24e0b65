// Reverse-mode differentiation. Each of these traces `f` on every call and runs it as a composite
// op, so a loop should have them inside a function().
#pragma once

#include <opchain/function.h>

namespace opchain {
namespace detail {

// The results of `f`, and then the gradients of the first.
Tensors value_and_grad(const Body& f, std::span<const Operand> primals);
std::pair<Tensors, Body> vjp(const Body& f, std::span<const Operand> primals);
// From the inputs, the outputs and their cotangents to the inputs' cotangents.
using Backward = std::function<Tensors(Tensors, Tensors, Tensors)>;
Tensors custom_vjp(const Body& f, Backward backward, const Tensors& inputs);

// Calls `transform(body, leaves of x)`, where the body is `f`. Gives f's skeleton and the outcome.
template <class F, class X, class Transform>
auto through_leaves(const F& f, const Skeleton<X>& x, Tensors& leaves, const Transform& transform) {
  std::optional<Skeleton<std::invoke_result_t<const F&, X>>> y;
  const Body body = [&](Tensors given) {
    Tensors results;
    y.emplace(f(x.fill(std::move(given))), results);
    return results;
  };
  auto outcome = transform(body, std::vector<Operand>(leaves.begin(), leaves.end()));
  return std::pair(*std::move(y), std::move(outcome));
}

}  // namespace detail

// x itself, through which no gradient flows.
Tensor stop_gradient(const Tensor& x);

// Makes of `f(x, rest...)` a function that gives the pair of f's result and its gradient with
// respect to the tree x. That result is one float, or a tree whose first leaf is the one to
// differentiate.
template <class F>
auto value_and_grad(F f) {
  return [f = std::move(f)]<class X>(X x, const auto&... rest) {
    detail::Tensors leaves;
    const detail::Skeleton primals(std::move(x), leaves);
    const auto bound = [&](X&& given) { return f(std::move(given), rest...); };
    auto [value, results] = detail::through_leaves(bound, primals, leaves, detail::value_and_grad);
    return std::pair(value.fill(results.begin()), primals.fill(results.end() - std::ssize(leaves)));
  };
}

// The same with the gradient alone.
template <class F>
auto grad(F f) {
  return [both = value_and_grad(std::move(f))](auto x, const auto&... rest) {
    return both(std::move(x), rest...).second;
  };
}

// The pair of f(x), and a function from a cotangent of that to the cotangent of x. The function
// holds what it needs of the forward pass.
template <class F, class X>
auto vjp(const F& f, X x) {
  detail::Tensors leaves;
  const detail::Skeleton primals(std::move(x), leaves);
  auto [value, outcome] = detail::through_leaves(f, primals, leaves, detail::vjp);
  using Y = std::invoke_result_t<const F&, X>;
  std::function<X(Y)> pull_back = [primals, y = value, backward = outcome.second](Y cotangent) {
    return primals.fill(backward(y.match(std::move(cotangent), "vjp: the cotangent")));
  };
  return std::pair(value.fill(std::move(outcome.first)), std::move(pull_back));
}

// `f`, of one tree x, with `backward(x, f(x), cotangent)` as the cotangent of x.
template <class F, class Backward>
auto custom_vjp(F f, Backward backward) {
  return [f = std::move(f), backward = std::move(backward)]<class X>(X x) {
    using detail::Tensors;
    Tensors leaves;
    const detail::Skeleton primals(std::move(x), leaves);
    const auto y = std::make_shared<std::optional<detail::Skeleton<decltype(f(x))>>>();
    const auto forward = [&](Tensors given) {
      Tensors results;
      y->emplace(f(primals.fill(std::move(given))), results);
      return results;
    };
    const auto rule = [primals, y, backward](Tensors inputs, Tensors outputs, Tensors cotangents) {
      return primals.match(backward(primals.fill(std::move(inputs)), (*y)->fill(std::move(outputs)),
                                    (*y)->fill(std::move(cotangents))),
                           "custom_vjp: the backward function's result");
    };
    Tensors results = detail::custom_vjp(forward, rule, leaves);
    return (*y)->fill(std::move(results));
  };
}

}  // namespace opchain
