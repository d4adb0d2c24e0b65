// The host's kernels by spec, each compiled once.
#pragma once

#include "daemon/compiler/jit.h"
#include "daemon/compiler/spec_cache.h"

namespace opchain::daemon {

class KernelCache;

class Kernel : public LazyKernel {
 public:
  Kernel(KernelSpec spec, KernelCache& cache);

  const KernelSpec& spec() const { return spec_; }
  std::int64_t cost() const { return cost_; }

  Status compile();

  // Needs ready(). See KernelFunction.
  bool operator()(const Operand* operands, std::int64_t rows, std::int64_t columns,
                  std::int64_t position = 0) const {
    return code_.function(operands, rows, columns, position);
  }

 private:
  const std::int64_t cost_;
  Code code_;
  const KernelSpec spec_;
  KernelCache& cache_;
};

class KernelCache : public SpecCache<KernelSpec, Kernel> {
 public:
  // A kernel's code takes one or two pages.
  static constexpr std::size_t kDefaultCapacity = 4096;

  struct Options {
    std::size_t capacity = kDefaultCapacity;
    // As for Jit and KernelFolder.
    std::string processor = {};
    std::filesystem::path folder = {};
  };

  explicit KernelCache(const Options& options)
      : SpecCache(options.capacity), jit_(options.processor, KernelFolder(options.folder)) {}

  std::shared_ptr<Kernel> find(const KernelSpec& spec);

 private:
  friend Kernel;

  Jit jit_;
};

}  // namespace opchain::daemon
