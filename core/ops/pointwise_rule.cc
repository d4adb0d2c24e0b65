// The one rule of all pointwise ops. It runs twice for every small op, in the client and in the
// worker, so it allocates nothing up to four dimensions.
#include <algorithm>

#include "core/ops/axes.h"
#include "core/ops/promotion.h"
#include "core/ops/rules.h"

namespace opchain::rules {
namespace {

// The operands that take part in promotion: all but a condition.
struct Values {
  InputSpecs inputs;
  std::span<const Scalar> scalars;

  DType promoted() const {
    Promotion promotion;
    for (const TensorSpec* input : inputs) {
      if (input != nullptr) promotion.add(input->dtype);
    }
    DType dtype = promotion.result();
    for (const Scalar& scalar : scalars) {
      if (kind_of(scalar) > kind_of(dtype)) dtype = default_dtype(kind_of(scalar));
    }
    return dtype;
  }

  // For integers that promote to `promoted`.
  DType float_for_each(DType promoted) const {
    if (!scalars.empty()) return float_for(promoted);
    DType widest = DType::kFloat16;
    for (const TensorSpec* input : inputs) widest = promote(widest, float_for(input->dtype));
    return widest;
  }

  // Whether these are all integers, and `dtype` would change one of them.
  bool inexact_in(DType dtype) const {
    if (kind_of(dtype) != Kind::kReal) {
      return std::ranges::any_of(scalars, [&](const Scalar& each) { return !fits(each, dtype); });
    }
    return std::ranges::all_of(inputs, [](const TensorSpec* input) {
      return input != nullptr && kind_of(input->dtype) == Kind::kInteger;
    });
  }
};

Status infer_dtypes(const OpDef& op, const Attributes& attributes, InputSpecs inputs,
                    Inferred& result) {
  Values values{inputs, attributes.scalars};
  if (op.typing == Typing::kSelect) {
    values = {inputs.subspan(1), values.scalars.subspan(inputs[0] == nullptr ? 1 : 0)};
  }
  DType dtype = values.promoted();
  switch (op.typing) {
    case Typing::kPromote:
    case Typing::kSelect:
    case Typing::kClip:
      break;
    case Typing::kNoBool:
      if (dtype == DType::kBool) return undefined_for(dtype);
      break;
    case Typing::kBitwise:
      if (kind_of(dtype) == Kind::kReal) return undefined_for(dtype);
      break;
    case Typing::kShift:
      if (kind_of(dtype) == Kind::kReal) return undefined_for(dtype);
      [[fallthrough]];
    case Typing::kBoolAsInt8:
      if (dtype == DType::kBool) dtype = DType::kInt8;
      break;
    case Typing::kDivide:
      if (kind_of(dtype) != Kind::kReal) dtype = DType::kFloat64;
      break;
    case Typing::kFloating:
      // int8 and uint8 each fit a float16, although their own promotion doesn't.
      dtype = kind_of(dtype) == Kind::kReal ? dtype : values.float_for_each(dtype);
      break;
    case Typing::kLogical:
      dtype = DType::kBool;
      break;
    case Typing::kCast:
      if (!attributes.dtype) return invalid("needs a dtype");
      dtype = *attributes.dtype;
      break;
    case Typing::kRandom:
      if (kind_of(dtype) == Kind::kReal) return undefined_for(dtype);
      dtype = DType::kUInt64;
      break;
    case Typing::kClassify:
      result.compute = dtype;
      result.output.dtype = DType::kBool;
      return {};
    case Typing::kCompare:
      result.compute = values.inexact_in(dtype) ? DType::kInt64 : dtype;
      result.output.dtype = DType::kBool;
      return {};
  }
  for (const Scalar& scalar : values.scalars) OPCHAIN_RETURN_IF_FAILED(check_fits(scalar, dtype));
  const bool keeps_first = op.typing == Typing::kClip && inputs[0] != nullptr &&
                           kind_of(inputs[0]->dtype) == kind_of(dtype);
  result.compute = dtype;
  result.output.dtype = keeps_first ? inputs[0]->dtype : dtype;
  return {};
}

// Dims::operator== calls memcmp, which costs more than these few steps.
bool same(const Dims& a, const Dims& b) {
  return std::ranges::equal(a, b, [](std::int64_t x, std::int64_t y) { return x == y; });
}

}  // namespace

Status pointwise(const OpDef& op, const Attributes& attributes, InputSpecs inputs,
                 Inferred& result) {
  const TensorSpec* first = nullptr;
  std::size_t scalars = 0;
  bool one_shape = true;
  for (const TensorSpec* input : inputs) {
    if (input == nullptr) {
      ++scalars;
    } else if (first == nullptr) {
      first = input;
    } else {
      one_shape = one_shape && same(input->shape, first->shape);
    }
  }
  if (first == nullptr) return invalid("needs at least one tensor");
  if (scalars != attributes.scalars.size()) {
    return invalid("has {} scalars for {} scalar operands", attributes.scalars.size(), scalars);
  }
  OPCHAIN_RETURN_IF_FAILED(infer_dtypes(op, attributes, inputs, result));

  result.output.shape = first->shape;
  if (one_shape && item_size(result.output.dtype) <= item_size(first->dtype)) return {};
  for (const TensorSpec* input : inputs) {
    if (input != nullptr) OPCHAIN_RETURN_IF_FAILED(broadcast(result.output.shape, input->shape));
  }
  return validate(result.output);
}

}  // namespace opchain::rules
