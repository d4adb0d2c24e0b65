// The loops that run an expression graph over a block of host memory.
#pragma once

#include <string_view>

#include "daemon/compiler/kernel_spec.h"

namespace llvm {
class Module;
}

namespace opchain::daemon {

// Defines a KernelFunction called `name`, for vector registers of `register_bytes`.
void emit_host_kernel(const KernelSpec& spec, std::string_view name, unsigned register_bytes,
                      llvm::Module& module);

}  // namespace opchain::daemon
