// cond and while_loop, whose bodies are traces of their own, and the test for a failure.
#include "client/src/graph/composite.h"
#include "client/src/graph/numbers.h"
#include "client/src/ops/compose.h"

namespace opchain::detail {
namespace {

Tensor truth_of(std::string_view op, const Tensor& condition) {
  if (condition.size() != 1) check(op, condition, invalid("the condition must be one element"));
  return converted(condition.ndim() == 0 ? condition : reshape(condition, {}), DType::kBool);
}

// Each body takes what the other captures too, and ignores it.
Tensors add_control(std::string name, Tensors inputs, const Composite& first,
                    const Composite& second) {
  for (const Tensor& capture : second.captures) {
    first.graph->parameters.push_back(first.graph->add_value(spec_of(capture)));
  }
  std::vector<ValueId> ignored;
  ignored.reserve(first.captures.size());
  for (const Tensor& capture : first.captures) {
    ignored.push_back(second.graph->add_value(spec_of(capture)));
  }
  std::vector<ValueId>& parameters = second.graph->parameters;
  parameters.insert(parameters.end() - std::ssize(second.captures), ignored.begin(), ignored.end());

  inputs.append_range(first.captures);
  inputs.append_range(second.captures);
  return Trace::current()->add({.name = std::move(name), .bodies = {first.graph, second.graph}},
                               inputs);
}

// Makes a number like what it meets, unless that would lose its kind. False if it stays as it is.
bool adapt(Tensor& value, const TensorSpec& other, bool other_is_number) {
  if (!is_number(value)) return false;
  const Kind own = kind_of(value.dtype());
  if (other_is_number ? own >= kind_of(other.dtype) : own > kind_of(other.dtype)) return false;
  value = settle(value, other);
  if (other_is_number) value = as_number(value);
  return true;
}

bool adapt(Tensors& values, const Composite& other) {
  bool changed = false;
  for (std::size_t n = 0; n < std::min(values.size(), other.weak.size()); ++n) {
    changed |= adapt(values[n], other.graph->values[other.graph->results[n]], other.weak[n]);
  }
  return changed;
}

// The branch again, with its numbers like the other's results.
Composite conform(std::string_view name, const Composite& branch, const Composite& other) {
  if (!std::ranges::contains(branch.weak, true)) return branch;
  return trace(name, {}, [&](const Tensors& none) {
    Tensors results = replay(branch, none);
    adapt(results, other);
    return results;
  });
}

Tensors add_while(const Body& condition, const Body& body, Tensors state) {
  const auto on_state = [&](std::string_view name, const Body& f) {
    return trace(name, std::vector<Operand>(state.begin(), state.end()), f);
  };
  const auto next = [&](Tensors now) {
    Tensors results = body(std::move(now));
    for (std::size_t n = 0; n < state.size(); ++n) {
      adapt(results[n], spec_of(state[n]), is_number(state[n]));
    }
    return results;
  };
  Composite step = on_state("body", next);
  while (adapt(state, step)) step = on_state("body", next);
  const Composite test = on_state("condition", [&](Tensors now) {
    return Tensors{truth_of("while_loop", condition(std::move(now)).at(0))};
  });

  Tensors results = add_control("while_loop", state, test, step);
  for (std::size_t n = 0; n < state.size(); ++n) {
    if (is_number(state[n])) results[n] = as_number(results[n]);
  }
  return results;
}

}  // namespace

Tensors cond(const Tensor& condition, const Body& if_true, const Body& if_false) {
  const Operand given = condition;
  return as_one_op("cond", {&given, 1}, [&](const Tensors& inputs) {
    const Tensor truth = truth_of("cond", inputs[0]);
    Composite first = trace("then", {}, if_true);
    const Composite second = conform("else", trace("else", {}, if_false), first);
    first = conform("then", first, second);
    Tensors results = add_control("cond", {truth}, first, second);
    for (std::size_t n = 0; n < results.size(); ++n) {
      if (first.weak[n] && second.weak[n]) results[n] = as_number(results[n]);
    }
    return results;
  });
}

Tensors while_loop(const Body& condition, const Body& body, std::span<const Operand> initial) {
  return as_one_op("while_loop", initial,
                   [&](Tensors state) { return add_while(condition, body, std::move(state)); });
}

}  // namespace opchain::detail

opchain::Tensor opchain::failed(const Tensor& x) {
  const Operand given = x;
  return detail::as_one_op("failed", {&given, 1}, [](const detail::Tensors& inputs) {
    return detail::Trace::current()->add({.name = "failed"}, inputs);
  })[0];
}
