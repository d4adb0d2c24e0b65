// Turns a KernelSpec into machine code in this process.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "core/status.h"
#include "daemon/compiler/kernel_folder.h"
#include "daemon/compiler/kernel_spec.h"

namespace opchain::daemon {

// The code is unmapped when its last holder lets go. It may outlive its Jit.
struct Code {
  KernelFunction* function = nullptr;
  std::shared_ptr<void> memory;
  bool from_disk = false;
};

// Thread-safe. It costs nothing until the first compile().
class Jit {
 public:
  // `processor` is LLVM's name for one whose code this host can run, or empty for the host's own.
  explicit Jit(std::string processor, KernelFolder folder)
      : processor_(std::move(processor)), folder_(std::move(folder)) {}

  // Takes some milliseconds, or a fraction of one if the folder has the code.
  Result<Code> compile(const KernelSpec& spec);

 private:
  struct Session;
  Result<std::shared_ptr<Session>> session();

  std::string processor_;
  KernelFolder folder_;
  std::mutex mutex_;
  std::shared_ptr<Session> session_;
};

}  // namespace opchain::daemon
