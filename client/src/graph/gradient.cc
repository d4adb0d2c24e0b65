// The transformations: each traces a function, replays it, and adds its backward pass.
#include <opchain/gradient.h>

#include "client/src/graph/backward.h"
#include "client/src/graph/composite.h"
#include "client/src/graph/numbers.h"
#include "client/src/ops/compose.h"

namespace opchain {
namespace detail {
namespace {

// A function that has been traced, and then replayed in the current trace.
struct Forward {
  Forward(std::string_view op, const Body& f, Tensors primals) : wanted(primals.size(), true) {
    for (const Tensor& primal : primals) {
      if (kind_of(primal.dtype()) == Kind::kReal) continue;
      check(op, primal, invalid(Cause::kDType, "only floats have gradients"));
    }
    const Composite traced = trace(op, std::vector<Operand>(primals.begin(), primals.end()), f);
    primals.append_range(traced.captures);
    graph = traced.graph;
    values = replay(*graph, primals);
    results = pick(values, graph->results);
  }

  Tensors backward(const Tensors& cotangents) const {
    return pull_back(*graph, values, cotangents, wanted);
  }

  std::vector<bool> wanted;
  std::shared_ptr<const Graph> graph;
  Tensors values;
  Tensors results;
};

Tensors add_identity(GraphNode node, const Tensors& inputs, std::size_t count) {
  const auto passed = std::span(inputs).last(count);
  Specs specs;
  for (const Tensor& input : passed) specs.push_back(spec_of(input));
  node.kind = NodeKind::kIdentity;
  Tensors outputs = Trace::current()->add(std::move(node), inputs, std::move(specs));
  for (std::size_t n = 0; n < count; ++n) {
    if (is_number(passed[n])) outputs[n] = as_number(outputs[n]);
  }
  return outputs;
}

// The backward pass is traced within the forward one, and what it captures there are the residuals.
Tensors add_forward_pass(const Body& f, Tensors primals, Composite& backward) {
  const Forward forward("vjp", f, std::move(primals));
  {
    Trace trace("backward");
    Tensors cotangents;
    for (const Tensor& result : forward.results) {
      cotangents.push_back(trace.parameter(spec_of(result)));
    }
    backward = trace.finish(forward.backward(cotangents));
  }
  Tensors results = forward.results;
  results.append_range(backward.captures);
  return results;
}

Tensors run_backward_pass(const Composite& backward, const Tensors& cotangents) {
  return as_one_op("vjp", {}, [&](Tensors given) {
    for (const Tensor& cotangent : cotangents) {
      const TensorSpec& spec = backward.graph->values[backward.graph->parameters[given.size()]];
      if (spec_of(cotangent).shape != spec.shape) {
        check("vjp", cotangent, invalid("it can't be the cotangent of {}", to_string(spec)));
      }
      given.push_back(converted(cotangent, spec.dtype));
    }
    return replay(backward, std::move(given));
  });
}

}  // namespace

Tensors value_and_grad(const Body& f, std::span<const Operand> primals) {
  return as_one_op("grad", primals, [&](Tensors given) {
    const Forward forward("grad", f, std::move(given));
    if (forward.results.empty()) throw invalid("grad: the function gives no tensor").error();
    const Tensor& value = forward.results[0];
    if (value.ndim() != 0 || kind_of(value.dtype()) != Kind::kReal) {
      check("grad", value, invalid("the function must give one float, of no dimensions"));
    }
    Tensors results = forward.results;
    results.append_range(forward.backward({ones_like(value)}));
    return results;
  });
}

std::pair<Tensors, Body> vjp(const Body& f, std::span<const Operand> primals) {
  Composite backward;
  Tensors results = as_one_op("vjp", primals, [&](Tensors given) {
    return add_forward_pass(f, std::move(given), backward);
  });
  const auto residuals = results.end() - std::ssize(backward.captures);
  backward.captures.assign(residuals, results.end());
  results.erase(residuals, results.end());
  return {std::move(results), std::bind_front(run_backward_pass, std::move(backward))};
}

Tensors custom_vjp(const Body& f, Backward backward, const Tensors& inputs) {
  if (!tracing()) return f(inputs);
  const Tensors outputs = f(add_identity({"stop_gradient"}, inputs, inputs.size()));
  Tensors all = inputs;
  all.append_range(outputs);
  return add_identity({.name = "custom_vjp", .gradient = std::move(backward)}, all, outputs.size());
}

}  // namespace detail

Tensor stop_gradient(const Tensor& x) {
  return detail::tracing() ? detail::add_identity({"stop_gradient"}, {x}, 1)[0] : x;
}

}  // namespace opchain
