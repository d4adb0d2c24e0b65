// The kernels that run an expression graph on a GPU, and perhaps fold its result.
#pragma once

#include <string_view>

#include "daemon/compiler/gpu_spec.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace opchain::daemon {

// It takes a GpuParameter, and blocks of GpuSpec::kThreads. The grid's y counts a fold's parts.
llvm::Function* emit_gpu_kernel(const GpuSpec& spec, std::string_view name, llvm::Module& module);

}  // namespace opchain::daemon
