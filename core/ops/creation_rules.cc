// Ops that make a tensor from attributes alone.
#include <algorithm>
#include <cmath>

#include "core/limits.h"
#include "core/ops/promotion.h"
#include "core/ops/rules.h"

namespace opchain::rules {
namespace {

// Holds both int64 and uint64, and their differences.
__extension__ using Wide = __int128;

Status expect_scalars(const Attributes& attributes, std::size_t count) {
  if (attributes.scalars.size() == count) return {};
  return invalid("takes {} scalars, not {}", count, attributes.scalars.size());
}

Status shaped(const Attributes& attributes, DType otherwise, Inferred& result) {
  result.compute = attributes.dtype.value_or(otherwise);
  result.output = {result.compute, attributes.shape};
  return {};
}

Wide widen(const Scalar& integer) {
  return std::visit([](auto value) { return static_cast<Wide>(value); }, integer.value());
}

Result<std::int64_t> integer_range_length(std::span<const Scalar> scalars, DType dtype) {
  const Wide start = widen(scalars[0]);
  const Wide step = widen(scalars[2]);
  const Wide length = (widen(scalars[1]) - start + step + (step > 0 ? -1 : 1)) / step;
  if (length <= 0) return 0;
  if (length > Limits::kMaxTensorBytes) return invalid("the range is too long");
  for (const Wide end : {start, start + ((length - 1) * step)}) {
    const Scalar value =
        end < 0 ? Scalar(static_cast<std::int64_t>(end)) : Scalar(static_cast<std::uint64_t>(end));
    OPCHAIN_RETURN_IF_FAILED(check_fits(value, dtype));
  }
  return static_cast<std::int64_t>(length);
}

Result<std::int64_t> real_range_length(std::span<const Scalar> scalars) {
  const double distance = convert<double>(scalars[1]) - convert<double>(scalars[0]);
  const double steps = distance / convert<double>(scalars[2]);
  if (std::isnan(steps)) return invalid("the range has no defined length");
  if (steps > static_cast<double>(Limits::kMaxTensorBytes)) return invalid("the range is too long");
  if (distance == 0 || std::signbit(steps)) return 0;
  return static_cast<std::int64_t>(std::max(1.0, std::ceil(steps)));
}

}  // namespace

Status full(const OpDef&, const Attributes& attributes, InputSpecs, Inferred& result) {
  OPCHAIN_RETURN_IF_FAILED(expect_scalars(attributes, 1));
  OPCHAIN_RETURN_IF_FAILED(shaped(attributes, dtype_of(attributes.scalars[0]), result));
  return check_fits(attributes.scalars[0], result.compute);
}

Status arange(const OpDef&, const Attributes& attributes, InputSpecs, Inferred& result) {
  OPCHAIN_RETURN_IF_FAILED(expect_scalars(attributes, 3));
  const std::span<const Scalar> scalars = attributes.scalars;
  if (convert<double>(scalars[2]) == 0) return invalid("the step can't be 0");
  const bool real = std::ranges::any_of(scalars, [](auto& s) { return kind_of(s) == Kind::kReal; });
  result.compute = real ? DType::kFloat64 : DType::kInt64;
  const DType dtype = attributes.dtype.value_or(result.compute);
  if (dtype == DType::kBool) return undefined_for(dtype);
  const Result<std::int64_t> length =
      real ? real_range_length(scalars) : integer_range_length(scalars, dtype);
  if (length.ok()) result.output = {dtype, {*length}};
  return length.status();
}

Status linspace(const OpDef&, const Attributes& attributes, InputSpecs, Inferred& result) {
  OPCHAIN_RETURN_IF_FAILED(expect_scalars(attributes, 2));
  if (attributes.shape.size() != 1) return invalid("needs a shape of one dimension");
  return shaped(attributes, DType::kFloat64, result);
}

Status eye(const OpDef&, const Attributes& attributes, InputSpecs, Inferred& result) {
  OPCHAIN_RETURN_IF_FAILED(expect_scalars(attributes, 1));
  if (dtype_of(attributes.scalars[0]) != DType::kInt64) {
    return invalid("the diagonal must be an int64, not {}", to_string(attributes.scalars[0]));
  }
  if (attributes.shape.size() != 2) return invalid("needs a shape of two dimensions");
  return shaped(attributes, DType::kFloat64, result);
}

}  // namespace opchain::rules
