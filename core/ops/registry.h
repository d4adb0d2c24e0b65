// The tensor ops, each with its one shape rule. The client and the worker both call infer(), so
// they can't disagree.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/ops/attributes.h"
#include "core/status.h"
#include "core/tensor_view.h"

namespace opchain {

enum class OpKind : std::uint8_t {
  kPointwise,  // May write its output over an input of the same shape, layout and item size.
  kView,       // Moves no data, if it can help it.
  kCreate,
  kConcat,
  kGather,
  kReduce,
  kMatmul,
  kScan,
  kSort,
  kSearch,
  kPositions,  // Its output's length is the sum of its input, which no shape rule can know.
  // These two give their first input with some elements changed, in place if they can.
  kScatter,
  kAssign,
};

// An op's inputs. A null entry stands for the next of Attributes::scalars.
using InputSpecs = std::span<const TensorSpec* const>;

struct Inferred {
  TensorSpec output;
  // The dtype that the operands are promoted to before the op is applied.
  DType compute = DType::kFloat64;
};

// How a pointwise op gets from its operands' promoted dtype to those of Inferred.
enum class Typing : std::uint8_t {
  kPromote,     // Both are the promoted dtype.
  kNoBool,      // The same, but bool is refused.
  kBoolAsInt8,  // The same, but bool becomes int8.
  kBitwise,     // The same, but floats are refused.
  kShift,       // The same, but floats are refused and bool becomes int8.
  kDivide,      // Integers become float64.
  kFloating,    // Integers become the narrowest float that holds them.
  kCompare,     // The output is bool, and integers are compared exactly.
  kClassify,    // The output is bool.
  kLogical,     // Everything is bool.
  kRandom,      // Everything is uint64, and floats are refused.
  kSelect,      // The first operand is a condition, and isn't promoted with the others.
  kClip,        // The output has the first operand's dtype, if that is of the promoted kind.
  kCast,        // Both are Attributes::dtype.
};

struct OpDef {
  static constexpr std::uint8_t kVariadic = 255;

  std::string_view name;
  OpKind kind;
  // The number of inputs, counting scalar operands.
  std::uint8_t arity = 1;
  Status (*rule)(const OpDef&, const Attributes&, InputSpecs, Inferred&) = nullptr;
  // For kPointwise.
  Typing typing = Typing::kPromote;
  std::string_view summary = {};
  // Why it can fail on integers, or null if it can't.
  Status (*integer_fault)() = nullptr;
  // For kView: fills in the strides of `output`, and moves its data pointer. False if it can't.
  bool (*view)(const Attributes&, const TensorView& input, TensorView& output) = nullptr;
};

inline bool can_fail(const OpDef& op, DType compute) {
  return op.integer_fault != nullptr && compute < DType::kFloat16;
}

// Null if there is no such op.
const OpDef* find_op(std::string_view name);
std::span<const OpDef> all_ops();

// Checks all that a call can get wrong without its data: the arity, the scalars, the attributes,
// the dtypes, the shapes and the output's size. The inputs have passed validate(); nothing else is
// trusted. A message gives the cause alone, and the caller puts describe_call() before it.
Status infer(const OpDef& op, const Attributes& attributes, InputSpecs inputs, Inferred& result);

// Such as "add(float32(2, 3), 1.5)". Long lists are shortened, and missing scalars tolerated.
std::string describe_call(std::string_view name, const Attributes& attributes, InputSpecs inputs);

// For a kView op that has passed infer(): its result as a window on the input's memory. Nothing if
// that is impossible, as for a reshape across a transpose; then it is possible on a dense copy.
std::optional<TensorView> make_view(const OpDef& op, const Attributes& attributes,
                                    const TensorView& input, const TensorSpec& output);

// For `take` and the scatters, once they have passed infer(): the first axis that is indexed, and
// the shape that the index tensors broadcast to.
std::size_t indexed_axis(const Attributes& attributes, std::size_t rank);
Dims index_shape(std::span<const TensorView* const> indices);

}  // namespace opchain
