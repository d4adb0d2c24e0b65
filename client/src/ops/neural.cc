#include "opchain/neural.h"

#include <cmath>

#include "client/src/ops/compose.h"
#include "opchain/gradient.h"

namespace opchain {

using namespace detail;

namespace {

// Scales and shifts a normalised x, and gives it the dtype that x and those would have together.
Tensor affine(Tensor normal, DType dtype, const Tensor& weight, const Tensor& bias) {
  if (weight) {
    normal = std::move(normal) * weight;
    dtype = promote(dtype, weight.dtype());
  }
  if (bias) {
    normal = std::move(normal) + bias;
    dtype = promote(dtype, bias.dtype());
  }
  return converted(std::move(normal), dtype);
}

// At most 0, so that its exponential can't overflow.
Tensor below_peak(const Tensor& x, const Axes& axes) {
  const Tensor peak = stop_gradient(max(x, axes, true));
  return widened(x) - peak;
}

}  // namespace

Tensor softmax(const Tensor& x, const Axes& axes) {
  if (reduced_count("softmax", x, axes) == 0) return converted(x, float_result(x));
  Tensor weights = exp(below_peak(x, axes));
  const Tensor total = sum(weights, axes, true);
  return converted(std::move(weights) / total, float_result(x));
}

Tensor log_softmax(const Tensor& x, const Axes& axes) {
  if (reduced_count("log_softmax", x, axes) == 0) return converted(x, float_result(x));
  Tensor shifted = below_peak(x, axes);
  const Tensor total = log(sum(exp(shifted), axes, true));
  return converted(std::move(shifted) - total, float_result(x));
}

Tensor logsumexp(const Tensor& x, const Axes& axes, bool keepdims) {
  if (reduced_count("logsumexp", x, axes) == 0) return log(sum(x, axes, keepdims, float_result(x)));
  Tensor peak = widened(stop_gradient(max(x, axes, true)));
  peak = where(isfinite(peak), peak, 0);
  Tensor total = log(sum(exp(x - peak), axes, keepdims));
  const Shape shape = total.shape();
  return converted(std::move(total) + reshape(peak, shape), float_result(x));
}

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon,
                  const Axes& axes) {
  reduced_count("layer_norm", x, axes);
  const Tensor centre = mean(widened(x), axes, true);
  Tensor centred = x - centre;
  const Tensor scale = rsqrt(mean(square(centred), axes, true) + epsilon);
  return affine(std::move(centred) * scale, float_result(x), weight, bias);
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, double epsilon, const Axes& axes) {
  reduced_count("rms_norm", x, axes);
  const Tensor scale = rsqrt(mean(square(widened(x)), axes, true) + epsilon);
  return affine(x * scale, float_result(x), weight, {});
}

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options) {
  for (const Tensor* x : {&queries, &keys, &values}) {
    if (x->ndim() < 2) check("attention", *x, invalid("needs at least two dimensions"));
  }
  const auto width = static_cast<double>(spec_of(queries).shape.back());
  const double scale = options.scale.value_or(1 / std::sqrt(width));
  Tensor scores = matmul(widened(queries) * scale, matrix_transpose(keys));
  if (options.causal) {
    const Shape shape = scores.shape();
    const std::int64_t rows = shape.end()[-2];
    const Tensor last = arange(shape.back() - rows, shape.back(), 1, scores.device());
    const Tensor visible = arange(shape.back(), scores.device()) <= expand_dims(last, 1);
    scores = where(visible, std::move(scores), -INFINITY);
  }
  if (const Tensor& mask = options.mask) {
    scores = mask.dtype() == DType::kBool ? where(mask, std::move(scores), -INFINITY)
                                          : std::move(scores) + mask;
  }
  const DType dtype =
      promote(promote(float_result(queries), float_result(keys)), float_result(values));
  return converted(matmul(softmax(scores), values), dtype);
}

}  // namespace opchain
