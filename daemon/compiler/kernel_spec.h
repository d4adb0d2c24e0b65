// All that a kernel is specialised on. Sizes, addresses and scalar values are its arguments.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <utility>

#include "core/ops/registry.h"

namespace opchain::daemon {

// How an operand moves from one column to the next.
enum class Stride : std::uint8_t { kDense, kUniform, kReversed, kOther };

// `stride` is in bytes.
constexpr Stride classify(std::int64_t stride, DType dtype) {
  const auto item = static_cast<std::int64_t>(item_size(dtype));
  if (stride == item) return Stride::kDense;
  if (stride == 0) return Stride::kUniform;
  return stride == -item ? Stride::kReversed : Stride::kOther;
}

struct Input {
  DType dtype = DType::kBool;
  Stride stride = Stride::kDense;

  bool operator==(const Input&) const = default;
  template <class H>
  friend H AbslHashValue(H hash, const Input& input) {
    return H::combine(std::move(hash), input.dtype, input.stride);
  }
};

// A pointwise op. Its operands are converted as operand_dtype() says, and its result to `dtype`.
struct Node {
  const OpDef* op = nullptr;
  DType compute = DType::kBool;
  DType dtype = DType::kBool;
  // Earlier values of the graph, which numbers its inputs first and then its nodes.
  absl::InlinedVector<std::uint16_t, 4> operands;

  bool operator==(const Node&) const = default;
  template <class H>
  friend H AbslHashValue(H hash, const Node& node) {
    return H::combine(std::move(hash), node.op, node.compute, node.dtype, node.operands);
  }
};

// A value other than the graph's last that is written to memory.
struct Store {
  std::uint16_t value = 0;
  Stride stride = Stride::kDense;

  bool operator==(const Store&) const = default;
  template <class H>
  friend H AbslHashValue(H hash, const Store& store) {
    return H::combine(std::move(hash), store.value, store.stride);
  }
};

enum class Fold : std::uint8_t { kNone, kSum, kProduct, kMin, kMax, kArgMin, kArgMax };

constexpr bool finds_position(Fold fold) { return fold == Fold::kArgMin || fold == Fold::kArgMax; }
constexpr bool prefers_less(Fold fold) { return fold == Fold::kMin || fold == Fold::kArgMin; }

// Where the graph's last value goes. With a fold it is combined with what the output holds, and
// its dtype is neither bool nor a 16-bit float.
struct Sink {
  // A fold's output is kUniform, to fold each row into one element, or else one kDense row.
  Stride stride = Stride::kDense;
  Fold fold = Fold::kNone;

  bool operator==(const Sink&) const = default;
};

struct KernelSpec {
  absl::InlinedVector<Input, 4> inputs;
  absl::InlinedVector<Node, 1> nodes;  // At least one.
  Sink sink;
  absl::InlinedVector<Store, 2> stores = {};

  DType dtype_of(const Store& store) const { return nodes[store.value - inputs.size()].dtype; }

  bool operator==(const KernelSpec&) const = default;
  template <class H>
  friend H AbslHashValue(H hash, const KernelSpec& spec) {
    return H::combine(std::move(hash), spec.inputs, spec.nodes, spec.sink.stride, spec.sink.fold,
                      spec.stores);
  }
};

// A kernel's window on one array. Strides are in bytes, and `column_stride` is read only if its
// class is kOther.
struct Operand {
  std::byte* data;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

// Visits a block of at least one row and one column, and returns whether an op met its
// integer_fault. `operands` has the inputs, the stores, the sink, and the int64 positions if the
// fold finds those. Positions count up from `position` along the folded direction, at most 2^31 in
// one call. An element of every input is read before that of any output is written.
using KernelFunction = bool(const Operand* operands, std::int64_t rows, std::int64_t columns,
                            std::int64_t position);

}  // namespace opchain::daemon
