// From calls to the kernel that runs them, and its operands.
#pragma once

#include "daemon/compiler/kernel_spec.h"
#include "daemon/compiler/nest.h"
#include "daemon/devices/device.h"

namespace opchain::daemon {

// The calls are one op, or a Fused run. A reduction at the end becomes a node that converts its
// input, and the sink is left for the fold.
class Expression {
 public:
  explicit Expression(std::span<const Call> calls);
  Expression(const Expression&) = delete;
  Expression& operator=(const Expression&) = delete;

  // Reads the origins again from the views.
  void rebind() {
    for (std::size_t n = 0; n < views_.size(); ++n) {
      if (views_[n] != nullptr) origins[n] = views_[n]->data;
    }
  }

  // One axis of `shape`, with the operands as the arrays from `first` on.
  Axis axis(const Dims& shape, std::size_t axis, std::size_t first) const;
  // The loops of a pointwise run, which follow its output through memory.
  Nest nest(const TensorView& output) const;

  bool is_scalar(std::size_t operand) const { return views_[operand] == nullptr; }

  // Its stride classes are yet to be set.
  KernelSpec spec;
  // Of the operands, in the kernel's order.
  absl::InlinedVector<std::byte*, 4> origins;

 private:
  void add_inputs(std::span<const Call> calls);
  void add_operand(const TensorView* view, std::byte* origin);

  // By operand. Null for a scalar, which becomes an array of one element in `scalars_`.
  absl::InlinedVector<const TensorView*, 4> views_;
  std::array<std::uint64_t, Fused::kMaxOperands> scalars_;
};

// Sets the stride classes of the inputs and stores, which are the arrays of `columns` from `first`
// on.
void classify_operands(KernelSpec& spec, const Axis& columns, std::size_t first);
Stride classify_output(const Axis& columns, std::size_t array, DType dtype);

}  // namespace opchain::daemon
