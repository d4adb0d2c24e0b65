// A TensorWriter that fills a temporary file beside its destination, and renames it when done.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "core/files/layout.h"
#include "core/files/tensor_files.h"
#include "core/system/descriptor.h"

namespace opchain::files {

// Lays a file out in the format that the extension of `path` names.
Result<Blueprint> plan_file(const std::string& path, std::span<const TensorInfo> tensors);

// A directory entry. Nothing that the writer does with it resolves a path again.
struct Destination {
  Descriptor folder;
  std::string name;
  std::optional<struct stat> replaced;
  std::string label;  // The quoted path, for messages.
};

Result<std::unique_ptr<TensorWriter>> make_writer(Destination destination, Blueprint blueprint);

}  // namespace opchain::files
