// infer() in one line, for tables of cases.
#pragma once

#include <catch2/catch.hpp>
#include <optional>
#include <string>
#include <vector>

#include "core/ops/registry.h"

namespace opchain::testing {

// Stands for a scalar among the inputs.
inline constexpr std::nullopt_t kScalar = std::nullopt;

// The output, such as "float32(2, 3)", or the message of the refusal.
inline std::string inferred(std::string_view op,
                            const std::vector<std::optional<TensorSpec>>& inputs,
                            const Attributes& attributes = {}) {
  std::vector<const TensorSpec*> specs(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) specs[i] = inputs[i] ? &*inputs[i] : nullptr;
  Inferred result;
  const Status status = infer(*find_op(op), attributes, specs, result);
  if (status.ok()) return to_string(result.output);
  CHECK(status.code() == ErrorCode::kInvalidArgument);
  return status.message();
}

inline TensorSpec of(DType dtype) { return {dtype, {}}; }
inline TensorSpec floats(std::initializer_list<std::int64_t> shape) {
  return {DType::kFloat32, shape};
}

}  // namespace opchain::testing
