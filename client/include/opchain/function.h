// Composite ops: many ops that travel, and are planned and fused, as one. docs/functions.md has the
// rules of tracing.
#pragma once

#include <opchain/operand.h>
#include <opchain/tree.h>

#include <functional>
#include <typeinfo>

namespace opchain {
namespace detail {

struct Composite;
class Signatures;

using Body = std::function<Tensors(Tensors)>;

bool tracing();
// While tracing: a number becomes a tensor that promotes as a number does.
Tensor traced(const Operand& operand);

std::shared_ptr<Signatures> make_signatures(std::string name);
struct Specialized {
  std::shared_ptr<const Composite> composite;
  std::shared_ptr<const void> skeleton;
};
// On a miss, it traces `body`, which also sets the skeleton of its result.
Specialized specialize(Signatures& signatures, std::string structure,
                       std::span<const Operand> arguments,
                       const std::function<Tensors(Tensors, std::shared_ptr<const void>&)>& body);
void check_devices(const Composite& composite, std::span<const Operand> arguments);
Tensors call(const Composite& composite, std::span<const Operand> arguments);
std::string listing(const Composite& composite);

Tensors cond(const Tensor& condition, const Body& if_true, const Body& if_false);
Tensors while_loop(const Body& condition, const Body& body, std::span<const Operand> initial);

// How an argument is held during a call, and what the traced function gets for it.
template <class T>
constexpr bool kIsOperand = std::is_arithmetic_v<T> || std::same_as<T, Scalar>;
template <class T>
using Parameter = std::conditional_t<kIsOperand<T>, Tensor, T>;

// std::tuple<> stands for void.
template <class F, class... Args>
auto invoke_for_tree(const F& f, Args&&... args) {
  if constexpr (std::is_void_v<std::invoke_result_t<const F&, Args...>>) {
    f(std::forward<Args>(args)...);
    return std::tuple();
  } else {
    return f(std::forward<Args>(args)...);
  }
}

}  // namespace detail

// Calls of it take trees and numbers, all on one device, and give what F gives, which is a tree or
// nothing. Copies share their traces, and any thread may call them.
template <class F>
class Function {
 public:
  Function(F f, std::string name)
      : f_(std::move(f)), signatures_(detail::make_signatures(std::move(name))) {}

  // An argument that is the last handle on a tensor, as an rvalue, may be written over.
  template <class... Args>
  auto operator()(Args... args) const {
    if (detail::tracing()) return detail::invoke_for_tree(f_, inlined(std::move(args))...);
    return prepare(args...)();
  }

  // The graph that such a call would run, as text.
  template <class... Args>
  std::string graph(Args... args) const {
    std::vector<Operand> leaves;
    return detail::listing(*specialize(leaves, args...).composite);
  }

 private:
  template <class G>
  friend class GroupFunction;

  template <class... Args>
  using Result = decltype(detail::invoke_for_tree(std::declval<const F&>(),
                                                  std::declval<detail::Parameter<Args>>()...));

  // Traces and checks a call, and gives what issues it. That refers to `args`.
  template <class... Args>
  auto prepare(Args&... args) const {
    std::vector<Operand> leaves;
    detail::Specialized found = specialize(leaves, args...);
    detail::check_devices(*found.composite, leaves);
    return [found = std::move(found), leaves = std::move(leaves)] {
      return static_cast<const detail::Skeleton<Result<Args...>>*>(found.skeleton.get())
          ->fill(detail::call(*found.composite, leaves));
    };
  }

  template <class T>
  static detail::Parameter<T> inlined(T argument) {
    if constexpr (detail::kIsOperand<T>) {
      return detail::traced(argument);
    } else {
      return argument;
    }
  }

  template <class T>
  static void collect(T& argument, std::string& structure, std::vector<Operand>& leaves) {
    if constexpr (detail::kIsOperand<T>) {
      leaves.emplace_back(argument);
    } else {
      detail::walk(argument, structure,
                   [&](Tensor& leaf) { leaves.emplace_back(std::move(leaf)); });
    }
  }

  template <class T>
  static detail::Parameter<T> stand_in(const T& argument, detail::Tensors::iterator& next) {
    if constexpr (detail::kIsOperand<T>) {
      return std::move(*next++);
    } else {
      detail::Tensors leaves;
      const detail::Skeleton skeleton(argument, leaves);
      return skeleton.fill(std::exchange(next, next + std::ssize(leaves)));
    }
  }

  template <class... Args>
  detail::Specialized specialize(std::vector<Operand>& leaves, Args&... args) const {
    static_assert(std::is_invocable_v<const F&, detail::Parameter<Args>...>,
                  "the function must be const, and take each number as a Tensor");
    std::string structure = typeid(std::tuple<Args...>).name();
    (collect(args, structure, leaves), ...);
    const auto body = [&](detail::Tensors parameters, std::shared_ptr<const void>& skeleton) {
      [[maybe_unused]] auto next = parameters.begin();
      std::tuple<detail::Parameter<Args>...> given{stand_in(args, next)...};
      const auto run = [&](auto&... each) {
        return detail::invoke_for_tree(f_, std::move(each)...);
      };
      detail::Tensors results;
      skeleton =
          std::make_shared<detail::Skeleton<Result<Args...>>>(std::apply(run, given), results);
      return results;
    };
    return detail::specialize(*signatures_, std::move(structure), leaves, std::cref(body));
  }

  F f_;
  std::shared_ptr<detail::Signatures> signatures_;
};

// `f` runs once for each signature: the arguments' structure, dtypes, shapes and device. Each call
// is then one op. `name` is for errors.
template <class F>
Function<F> function(F f, std::string name = "function") {
  return {std::move(f), std::move(name)};
}

// The worker chooses the branch, by a tensor of one element. Both take no arguments, and give the
// same structure, dtypes and shapes.
template <class IfTrue, class IfFalse>
auto cond(const Tensor& condition, const IfTrue& if_true, const IfFalse& if_false) {
  std::optional<detail::Skeleton<decltype(detail::invoke_for_tree(if_true))>> skeleton;
  const auto first = [&](detail::Tensors leaves) {
    skeleton.emplace(detail::invoke_for_tree(if_true), leaves);
    return leaves;
  };
  const auto second = [&](const detail::Tensors& /*none*/) {
    return skeleton->match(detail::invoke_for_tree(if_false), "cond: the second branch's result");
  };
  detail::Tensors results = detail::cond(condition, first, second);
  return skeleton->fill(std::move(results));
}

// Whether `x` has failed, as one bool that doesn't fail with it. With cond(), a state that is
// updated in place can outlast a failed step. The failure is still reported.
Tensor failed(const Tensor& x);

// `while (condition(state)) state = body(state);` on the worker. The state is a tree that keeps its
// structure, dtypes and shapes.
template <class Condition, class Next, class State>
State while_loop(const Condition& condition, const Next& body, State state) {
  detail::Tensors leaves;
  const detail::Skeleton skeleton(std::move(state), leaves);
  const auto test = [&](detail::Tensors now) {
    return detail::Tensors{condition(skeleton.fill(std::move(now)))};
  };
  const auto next = [&](detail::Tensors now) {
    return skeleton.match(body(skeleton.fill(std::move(now))), "while_loop: the next state");
  };
  const std::vector<Operand> initial(leaves.begin(), leaves.end());
  return skeleton.fill(detail::while_loop(test, next, initial));
}

// An op of Device::custom_ops(), on the device of its operands. The outputs' shapes resolve later,
// except while tracing, where this waits for them. `integers` are constants that it may take.
std::vector<Tensor> custom_op(const std::string& name, const std::vector<Operand>& operands,
                              const Shape& integers = {});
// The same on a given device, for an op that takes no tensor.
std::vector<Tensor> custom_op(const std::string& name, const std::vector<Operand>& operands,
                              const Shape& integers, const Device& device);

}  // namespace opchain
