// A TensorWriter that fills a temporary file beside its destination, and renames it when done.
#pragma once

#include <string>

#include "core/files/layout.h"
#include "core/files/replacement.h"
#include "core/files/tensor_files.h"

namespace opchain::files {

// Lays a file out in the format that the extension of `path` names.
Result<Blueprint> plan_file(const std::string& path, std::span<const TensorInfo> tensors);

Result<std::unique_ptr<TensorWriter>> make_writer(Destination destination, Blueprint blueprint);

}  // namespace opchain::files
