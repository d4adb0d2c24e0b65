// A TensorReader for whichever format a file turns out to have.
#pragma once

#include "core/files/input_file.h"
#include "core/files/tensor_files.h"

namespace opchain::files {

Result<std::unique_ptr<TensorReader>> make_reader(InputFile file);

}  // namespace opchain::files
