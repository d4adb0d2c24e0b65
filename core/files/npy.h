// NumPy's .npy format: a magic string, a version, a length, a Python dict and the elements.
#pragma once

#include <span>
#include <string_view>

#include "core/files/input_file.h"
#include "core/files/layout.h"
#include "core/limits.h"

namespace opchain::files::npy {

inline constexpr std::string_view kMagic = "\x93NUMPY";
inline constexpr std::size_t kMaxHeaderBytes = 1 * kMiB;

// For a file that starts with kMagic.
Result<Contents> read_header(const InputFile& file);

// The tensors have passed validate(). An error gives the reason alone.
Result<Blueprint> plan(std::span<const TensorInfo> tensors);

}  // namespace opchain::files::npy
