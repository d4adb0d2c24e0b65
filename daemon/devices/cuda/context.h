// One GPU's primary context: what it is, the code that is loaded into it, and whether it has died.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "daemon/devices/cuda/driver.h"

namespace opchain::daemon::cuda {

struct Properties {
  int ordinal = 0;
  CUdevice device = 0;
  std::string name;
  // 16 bytes, the same in every process.
  std::string uuid;
  // Such as 90, and at least 80.
  int capability = 0;
  int multiprocessors = 0;
  std::size_t memory_bytes = 0;

  // Fails for a GPU that the worker can't use.
  static Result<Properties> of(const Driver& driver, int ordinal);
};

// Loaded code. Whoever has launched some holds it until that has run.
class Module;

// A kernel, which takes one parameter.
struct Function {
  CUfunction handle = nullptr;
  std::shared_ptr<const Module> module;
};

// Thread-safe. It outlives all that is made in it.
class Context {
 public:
  Context(const Driver& driver, Properties properties)
      : driver_(driver), properties_(std::move(properties)) {}
  ~Context();

  const Properties& properties() const { return properties_; }
  CUcontext handle() const { return handle_; }

  // Blocks. All below needs it to have succeeded.
  Status open();

  // Makes it the calling thread's context, which every call of the driver or a library needs.
  const Driver& enter() const;

  // A result as a status, which names `call`. One that the context can't survive makes it lost, and
  // then every failure is that loss.
  Status check(CUresult result, const char* call) {
    return result == CUDA_SUCCESS ? Status() : explain(result, call);
  }
  // Success until then.
  Status health() const;
  void watch(std::function<void(Status)> listener);
  // For a failure after which its tensors can't be trusted. Returns the loss.
  Status lose(std::string_view why);

  // These two block, perhaps until the GPU is idle. `image` is PTX with its NUL, or a fat binary.
  Result<std::shared_ptr<const Module>> load(const void* image);
  Result<Function> find(const std::shared_ptr<const Module>& module, const char* name);
  // So does this, which unloads the modules that have been let go of.
  void unload_unused();

 private:
  friend Module;

  Status explain(CUresult result, const char* call);

  const Driver driver_;
  const Properties properties_;
  CUcontext handle_ = nullptr;

  std::atomic<bool> is_lost_ = false;
  mutable std::mutex mutex_;
  Status lost_;
  std::function<void(Status)> listener_;
  std::vector<CUmodule> unused_;
};

}  // namespace opchain::daemon::cuda
