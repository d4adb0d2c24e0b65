// Turns a GpuSpec into PTX for sm_80, which the driver assembles for any later GPU too.
#pragma once

#include <string>

#include "core/status.h"
#include "daemon/compiler/gpu_spec.h"
#include "daemon/compiler/kernel_folder.h"

namespace opchain::daemon {

struct Ptx {
  static constexpr char kEntry[] = "generated";

  std::string text;
  bool from_disk = false;
};

// Thread-safe. Takes some milliseconds, or a fraction of one if the folder has the code.
Result<Ptx> compile_ptx(const GpuSpec& spec, const KernelFolder& folder);

}  // namespace opchain::daemon
