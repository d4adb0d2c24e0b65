// Control flow and gradients, on Python's functions and containers.
#include <opchain/gradient.h>

#include "client/python/src/function.h"
#include "client/python/src/module.h"
#include "client/python/src/tree.h"

namespace opchain::python {
namespace {

using namespace nb::literals;
using detail::Tensors;
using Numbers = Tree::Numbers;

enum class Writes : bool { kRefused, kAllowed };

nb::object fill(const Tree& tree, std::span<const Tensor> tensors,
                Writes writes = Writes::kAllowed) {
  Objects leaves;
  for (const Tensor& tensor : tensors) {
    leaves.push_back(Array::make(tensor, false).object);
    if (writes == Writes::kRefused) Array::of(leaves.back())->freeze();
  }
  return tree.fill(leaves);
}

// Within a trace, where numbers can be tensors too.
Tensors traced(const Objects& leaves) {
  Call call;
  Tensors tensors;
  for (const nb::object& leaf : leaves) tensors.push_back(detail::traced(call.value(leaf)));
  return tensors;
}

// A container that a transformation is applied to.
struct Given {
  Given(Call& call, nb::handle object, Numbers numbers = Numbers::kLeaves)
      : tree(object, numbers, leaves) {
    for (const nb::object& leaf : leaves) call.see(leaf);
    for (const nb::object& leaf : leaves) values.push_back(call.value(leaf));
  }
  std::vector<Operand> operands() const { return {values.begin(), values.end()}; }

  // `f` on containers like this one. It sets `result` to the structure of what f gives.
  detail::Body body(nb::handle f, std::optional<Tree>& result) const {
    return [this, f, &result](const Tensors& given) {
      Objects outputs;
      result.emplace(f(fill(tree, given, Writes::kRefused)), Numbers::kConstants, outputs);
      return traced(outputs);
    };
  }

  Objects leaves;
  Tree tree;
  std::vector<Value> values;
};

nb::object choose(TensorLike condition, nb::handle if_true, nb::handle if_false) {
  Call call;
  call.see(condition.object);
  std::optional<Tree> tree;
  const auto first = [&](const Tensors& /*none*/) {
    Objects leaves;
    tree.emplace(if_true(), Numbers::kLeavesWithBools, leaves);
    return traced(leaves);
  };
  const auto second = [&](const Tensors& /*none*/) {
    return traced(tree->match(if_false(), "cond: the second branch's result"));
  };
  const Tensors results = detail::cond(call.tensor(condition.object), first, second);
  return fill(*tree, results);
}

nb::object loop(nb::handle condition, nb::handle body, nb::handle initial) {
  Call call;
  const Given state(call, initial, Numbers::kLeavesWithBools);
  const auto test = [&](const Tensors& now) {
    return traced({condition(fill(state.tree, now, Writes::kRefused))});
  };
  const auto next = [&](const Tensors& now) {
    return traced(state.tree.match(body(fill(state.tree, now)), "while_loop: the next state"));
  };
  return fill(state.tree, detail::while_loop(test, next, state.operands()));
}

nb::object differentiate(nb::handle f, nb::handle x) {
  Call call;
  const Given primals(call, x);
  std::optional<Tree> value;
  const Tensors results = detail::value_and_grad(primals.body(f, value), primals.operands());
  return nb::make_tuple(fill(*value, results),
                        fill(primals.tree, std::span(results).last(primals.leaves.size())));
}

nb::object linearize(nb::handle f, nb::handle x) {
  Call call;
  const Given primals(call, x);
  std::optional<Tree> value;
  auto [results, backward] = detail::vjp(primals.body(f, value), primals.operands());
  const Device device = results.empty() ? call.device() : results[0].device();
  const auto pull_back = [value, device, tree = primals.tree,
                          backward = std::move(backward)](nb::handle cotangent) {
    Call own;
    Tensors given;
    for (const nb::object& leaf : value->match(cotangent, "vjp: the cotangent")) {
      given.push_back(own.tensor(from_package("_creation", "asarray")(leaf, "device"_a = device)));
    }
    return fill(tree, backward(std::move(given)));
  };
  return nb::make_tuple(fill(*value, results), nb::cpp_function(pull_back, nb::arg().none()));
}

// Within a trace.
nb::object with_rule(nb::handle f, const nb::object& backward, nb::handle x) {
  Call call;
  const Given primals(call, x, Numbers::kConstants);
  const auto value = std::make_shared<std::optional<Tree>>();
  const auto rule = [backward, value, tree = primals.tree](
                        const Tensors& inputs, const Tensors& outputs, const Tensors& cotangents) {
    const nb::object shares =
        backward(fill(tree, inputs), fill(**value, outputs), fill(**value, cotangents));
    Call own;
    Tensors tensors;
    for (const nb::object& leaf :
         tree.match(shares, "custom_vjp: the backward function's result", Tree::Match::kOrNone)) {
      tensors.push_back(leaf.is_none() ? Tensor() : own.tensor(leaf));
    }
    return tensors;
  };
  const Tensors results = detail::custom_vjp(primals.body(f, *value), rule, traced(primals.leaves));
  return fill(**value, results);
}

nb::object call_custom_op(const std::string& name, const nb::args& arguments,
                          const Integers& integers, DeviceLike device) {
  Call call;
  for (const nb::handle argument : arguments) call.see(argument);
  std::vector<Value> values;
  for (const nb::handle argument : arguments) values.push_back(call.value(argument));
  const Tensors results = custom_op(name, {values.begin(), values.end()}, integers.values,
                                    Parameter<Device>::convert(call, device));
  call.set_row_major(true);
  return results.size() == 1 ? call.result(results[0]).object : nb::object(wrap(call, results));
}

}  // namespace

void bind_transforms(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("_cond", choose);
  module.def("_while_loop", loop, any, any, any);
  module.def("_value_and_grad", differentiate, any, any);
  module.def("_vjp", linearize, any, any);
  module.def("_custom_vjp", with_rule);
  define(module, "failed", failed, "x"_a,
         "Whether x has failed, as one bool that doesn't fail with it. The failure is still "
         "reported.");
  define(module, "stop_gradient", stop_gradient, "x"_a, "The same values, with no gradient.");
  module.def("custom_op", call_custom_op, "name"_a, "operands"_a, "integers"_a = nb::tuple(),
             "device"_a = nb::none(),
             nb::sig("def custom_op(name: str, /, *operands: opchain._types.TensorLike, integers: "
                     "int | collections.abc.Sequence[int] = (), device: Device | None = None) -> "
                     "typing.Any"),
             "Runs an op of Device.custom_ops. It gives a tensor, or a tuple unless there is one.");
}

}  // namespace opchain::python
