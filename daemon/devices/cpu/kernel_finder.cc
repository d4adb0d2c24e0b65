#include "daemon/devices/cpu/kernel_finder.h"

namespace opchain::daemon {

SingleOp cast_op(Input input, DType dtype, Sink sink) {
  return {find_op("astype"), dtype, dtype, sink, {input}};
}

KernelSpec spec_of(const SingleOp& single) {
  check_invariant(single.op->arity <= SingleOp::kMaxInputs, "a pointwise op fits a SingleOp");
  KernelSpec spec{{}, {{single.op, single.compute, single.dtype, {}}}, single.sink};
  for (std::uint16_t i = 0; i < single.op->arity; ++i) {
    spec.inputs.push_back(single.inputs[i]);
    spec.nodes[0].operands.push_back(i);
  }
  return spec;
}

}  // namespace opchain::daemon
