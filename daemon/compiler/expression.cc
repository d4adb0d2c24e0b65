#include "daemon/compiler/expression.h"

#include <algorithm>
#include <numeric>

#include "core/ops/axes.h"
#include "core/ops/promotion.h"

namespace opchain::daemon {
namespace {

// A reduction's plan has two arrays of its own, and its kernel two operands.
static_assert(Fused::kMaxOperands + 2 <= std::tuple_size_v<Offsets>);

// The position of the call that makes `view`, or calls.size() if none does.
std::size_t producer_of(const TensorView* view, std::span<const Call> calls) {
  return std::ranges::find(calls, view, [](const Call& call) { return &call.output; }) -
         calls.begin();
}

}  // namespace

Expression::Expression(std::span<const Call> calls) {
  add_inputs(calls);
  const std::size_t inputs = views_.size();
  auto scalar = views_.begin();
  for (std::size_t n = 0; n < calls.size(); ++n) {
    const Call& call = calls[n];
    const OpDef* op = call.op.kind == OpKind::kReduce ? find_op("astype") : &call.op;
    Node& node = spec.nodes.emplace_back();
    node.op = op;
    node.compute = call.compute;
    node.dtype = call.output.dtype;
    for (const TensorView* input : call.inputs) {
      if (input == nullptr) {
        scalar = std::find(scalar, views_.end(), nullptr);
        node.operands.push_back(scalar++ - views_.begin());
      } else if (const std::size_t producer = producer_of(input, calls.first(n)); producer < n) {
        node.operands.push_back(inputs + producer);
      } else {
        node.operands.push_back(std::ranges::find(views_, input) - views_.begin());
      }
    }
  }
  for (std::size_t n = 0; n < calls.size(); ++n) {
    const TensorView& output = calls[n].output;
    const bool last = n + 1 == calls.size();
    if (last ? calls[n].op.kind == OpKind::kReduce : output.data == nullptr) continue;
    if (!last) spec.stores.push_back({static_cast<std::uint16_t>(inputs + n)});
    add_operand(&output, output.data);
  }
}

// A tensor that is used twice is loaded once.
void Expression::add_inputs(std::span<const Call> calls) {
  for (std::size_t n = 0; n < calls.size(); ++n) {
    const Call& call = calls[n];
    const Scalar* scalar = call.attributes.scalars.data();
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      const TensorView* input = call.inputs[i];
      if (input == nullptr) {
        const DType dtype = operand_dtype(call.op, i, dtype_of(*scalar), call.compute);
        auto* const stored = reinterpret_cast<std::byte*>(&scalars_.at(views_.size()));
        store_scalar(*scalar++, dtype, stored);
        spec.inputs.push_back({dtype});
        add_operand(nullptr, stored);
      } else if (producer_of(input, calls.first(n)) == n && !std::ranges::count(views_, input)) {
        spec.inputs.push_back({input->dtype});
        add_operand(input, input->data);
      }
    }
  }
}

void Expression::add_operand(const TensorView* view, std::byte* origin) {
  check_invariant(views_.size() < Fused::kMaxOperands, "a fused run has few enough operands");
  views_.push_back(view);
  origins.push_back(origin);
}

Axis Expression::axis(const Dims& shape, std::size_t axis, std::size_t first) const {
  Axis result{shape[axis]};
  for (const TensorView* view : views_) {
    if (view != nullptr) {
      result.strides[first] = broadcast_stride(*view, axis, shape.size()) * item_bytes(view->dtype);
    }
    ++first;
  }
  return result;
}

Nest Expression::nest(const TensorView& output) const {
  absl::InlinedVector<std::size_t, 4> order(output.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater{},
                    [&](std::size_t along) { return std::abs(output.strides[along]); });
  Nest result;
  for (const std::size_t along : order) result.append(axis(output.shape, along, 0));
  return result;
}

void classify_operands(KernelSpec& spec, const Axis& columns, std::size_t first) {
  for (Input& input : spec.inputs) input.stride = classify(columns.strides[first++], input.dtype);
  for (Store& store : spec.stores) {
    store.stride = classify_output(columns, first++, spec.dtype_of(store));
  }
}

Stride classify_output(const Axis& columns, std::size_t array, DType dtype) {
  const bool dense = columns.extent == 1 || columns.strides[array] == item_bytes(dtype);
  return dense ? Stride::kDense : Stride::kOther;
}

}  // namespace opchain::daemon
