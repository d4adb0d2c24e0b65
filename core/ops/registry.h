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
  kPointwise,  // May write its output over a dense input of the same shape and item size.
  kView,       // Moves no data, if it can help it.
  kCreate,
  kConcat,
  kGather,
  kReduce,
  kMatmul,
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
  kDivide,      // Integers become float64.
  kFloating,    // Integers become the narrowest float that holds them.
  kCompare,     // The output is bool, and integers are compared exactly.
  kLogical,     // Everything is bool.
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
  // For kView: fills in the strides of `output`, and moves its data pointer. False if it can't.
  bool (*view)(const Attributes&, const TensorView& input, TensorView& output) = nullptr;
};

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

}  // namespace opchain
