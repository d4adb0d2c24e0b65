// An op of a plugin, in the worker's own terms.
#pragma once

#include <opchain/plugin.h>

#include <atomic>
#include <vector>

#include "core/tensor_view.h"

namespace opchain::daemon {

class CustomOp {
 public:
  struct Shapes {
    std::vector<TensorSpec> outputs;
    std::size_t scratch_bytes = 0;
  };

  struct Operands {
    std::span<const TensorView* const> inputs;
    std::span<const std::int64_t> integers;
    // As infer() described them, and then the scratch memory.
    std::span<const TensorView* const> outputs;
    const std::atomic<bool>& abandoned;
  };

  explicit CustomOp(const opchain_op& op) : op_(op) {}

  const opchain_op& definition() const { return op_; }

  // The outputs have passed validate().
  Result<Shapes> infer(std::span<const TensorSpec* const> inputs,
                       std::span<const std::int64_t> integers) const;
  // It takes as long as the plugin likes.
  Status run(const Operands& operands, void* stream) const;

 private:
  opchain_op op_;
};

}  // namespace opchain::daemon
