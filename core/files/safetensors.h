// The safetensors format: a 64-bit length, a JSON object of that length and the tensors' bytes.
#pragma once

#include <span>

#include "core/files/input_file.h"
#include "core/files/layout.h"

namespace opchain::files::safetensors {

inline constexpr std::int64_t kLengthBytes = 8;
// The limit of the format's own library.
inline constexpr std::size_t kMaxHeaderBytes = 100'000'000;
// The format needs 3. The rest is for fields that a later version may add.
inline constexpr int kMaxNesting = 16;

// For a file of at least kLengthBytes. Tensors are listed in the header's order.
Result<Contents> read_header(const InputFile& file);

// The tensors have passed validate(). An error gives the reason alone.
Result<Blueprint> plan(std::span<const TensorInfo> tensors);

}  // namespace opchain::files::safetensors
