#include "daemon/plugins/custom_op.h"

#include <algorithm>
#include <cstring>

#include "core/limits.h"
#include "core/text.h"

namespace opchain::daemon {
namespace {

static_assert(OPCHAIN_BOOL == static_cast<int>(DType::kBool) &&
              OPCHAIN_FLOAT64 == static_cast<int>(DType::kFloat64));

opchain_tensor to_c(const TensorSpec& spec) {
  return {static_cast<std::int32_t>(spec.dtype), static_cast<std::int32_t>(spec.shape.size()),
          spec.shape.data(), nullptr, nullptr};
}

opchain_tensor to_c(const TensorView& view) {
  opchain_tensor tensor = to_c(static_cast<const TensorSpec&>(view));
  tensor.strides = view.strides.data();
  tensor.data = view.data;
  return tensor;
}

using Tensors = absl::InlinedVector<opchain_tensor, 4>;

template <class T>
Tensors to_c(std::span<const T* const> tensors) {
  Tensors all;
  for (const T* tensor : tensors) all.push_back(to_c(*tensor));
  return all;
}

// The worker's side of an opchain_call.
struct Exchange : opchain_call {
  static Exchange& of(opchain_call* call) { return *static_cast<Exchange*>(call); }

  Exchange(const Tensors& given, std::span<const std::int64_t> constants, ErrorCode code)
      : opchain_call{}, code(code) {
    inputs = given.data();
    integers = constants.data();
    integer_count = static_cast<std::int32_t>(constants.size());
    cancelled = [](const opchain_call* call) -> int {
      const std::atomic<bool>* const flag = static_cast<const Exchange*>(call)->abandoned;
      return flag != nullptr && *flag;
    };
    set_output = [](opchain_call* call, auto... spec) { of(call).describe(spec...); };
    set_scratch_bytes = [](opchain_call* call, std::size_t bytes) {
      of(call).scratch_bytes = bytes;
    };
    fail = [](opchain_call* call, const char* message) {
      const std::string_view text(message, ::strnlen(message, Limits::kMaxNameBytes));
      of(call).status = failure(of(call).code, "{}", printable(text));
    };
  }

  void describe(std::int32_t output, std::int32_t dtype, std::int32_t rank,
                const std::int64_t* shape) {
    if (static_cast<std::size_t>(output) < specs.size() && dtype >= OPCHAIN_BOOL &&
        dtype <= OPCHAIN_FLOAT64 && static_cast<std::size_t>(rank) <= Limits::kMaxRank) {
      specs[output] = {static_cast<DType>(dtype), Dims(shape, shape + rank)};
    }
  }

  ErrorCode code;
  Status status;
  std::vector<std::optional<TensorSpec>> specs;
  std::size_t scratch_bytes = 0;
  const std::atomic<bool>* abandoned = nullptr;
};

}  // namespace

Result<CustomOp::Shapes> CustomOp::infer(std::span<const TensorSpec* const> inputs,
                                         std::span<const std::int64_t> integers) const {
  if (std::ssize(inputs) != op_.input_count) {
    return invalid("takes {} inputs, not {}", op_.input_count, inputs.size());
  }
  const Tensors given = to_c(inputs);
  Exchange call(given, integers, ErrorCode::kInvalidArgument);
  call.specs.resize(op_.output_count);
  op_.infer(&call);
  OPCHAIN_RETURN_IF_FAILED(call.status);

  Shapes shapes{{}, std::min<std::size_t>(call.scratch_bytes, Limits::kMaxTensorBytes)};
  for (const std::optional<TensorSpec>& spec : call.specs) {
    if (!spec) {
      return failure(ErrorCode::kInternal, "its plugin gave output {} no valid dtype and shape",
                     shapes.outputs.size());
    }
    OPCHAIN_RETURN_IF_FAILED(validate(*spec));
    shapes.outputs.push_back(*spec);
  }
  return shapes;
}

Status CustomOp::run(const Operands& operands, void* stream) const {
  const Tensors inputs = to_c(operands.inputs);
  const Tensors outputs = to_c(operands.outputs);
  Exchange call(inputs, operands.integers, ErrorCode::kFailed);
  call.outputs = outputs.data();
  call.scratch = outputs.back().data;
  call.stream = stream;
  call.abandoned = &operands.abandoned;
  op_.run(&call);
  return call.status;
}

}  // namespace opchain::daemon
