// What models need besides the activations of <opchain/pointwise.h>. 16-bit floats are computed in
// float32 and rounded once.
#pragma once

#include "opchain/operand.h"

namespace opchain {

Tensor softmax(const Tensor& x, const Axes& axes = -1);
Tensor log_softmax(const Tensor& x, const Axes& axes = -1);
Tensor logsumexp(const Tensor& x, const Axes& axes = {}, bool keepdims = false);

// The weight and the bias may be empty handles.
Tensor layer_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                  double epsilon = 1e-5, const Axes& axes = -1);
Tensor rms_norm(const Tensor& x, const Tensor& weight = {}, double epsilon = 1e-5,
                const Axes& axes = -1);

struct AttentionOptions {
  // Broadcasts to the scores. If it is bool, it says which keys count; otherwise it is added.
  Tensor mask = {};
  // The last query sees every key, and each one before it one key fewer.
  bool causal = false;
  // By default, 1 / sqrt(E).
  std::optional<double> scale = {};
};
// softmax(q kᵀ scale) v, for shapes (..., L, E), (..., S, E) and (..., S, V).
Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options = {});

}  // namespace opchain
