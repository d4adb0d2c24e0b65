// Kernels by spec, each compiled once.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <list>
#include <memory>
#include <mutex>

#include "daemon/compiler/jit.h"

namespace opchain::daemon {

class KernelCache;

// Thread-safe. It exists before its code does, so that finding one never waits for the compiler.
class Kernel {
 public:
  Kernel(KernelSpec spec, KernelCache& cache);

  const KernelSpec& spec() const { return spec_; }
  std::int64_t cost() const { return cost_; }

  bool ready() const { return ready_.load(std::memory_order_acquire); }
  // Returns when this thread or another has compiled it. A failure is tried again next time.
  Status compile();

  // Needs ready(). See KernelFunction.
  bool operator()(const Operand* operands, std::int64_t rows, std::int64_t columns,
                  std::int64_t position = 0) const {
    return code_.function(operands, rows, columns, position);
  }

 private:
  std::atomic<bool> ready_ = false;
  const std::int64_t cost_;
  Code code_;
  const KernelSpec spec_;
  KernelCache& cache_;
  std::mutex compiling_;
};

// Thread-safe, and outlives its kernels. When full it forgets the one that was found longest ago,
// which stays usable for those who hold it.
class KernelCache {
 public:
  // A kernel's code takes one or two pages.
  static constexpr std::size_t kDefaultCapacity = 4096;

  struct Options {
    std::size_t capacity = kDefaultCapacity;
    // As for Jit and KernelFolder.
    std::string processor = {};
    std::filesystem::path folder = {};
  };

  struct Counters {
    std::atomic<std::uint64_t> hits = 0;
    std::atomic<std::uint64_t> loads = 0;
    std::atomic<std::uint64_t> compiles = 0;
  };

  explicit KernelCache(const Options& options)
      : capacity_(options.capacity), jit_(options.processor, KernelFolder(options.folder)) {}

  std::shared_ptr<Kernel> find(const KernelSpec& spec);

  // A memo in front of this cache adds its own hits.
  Counters& counters() { return counters_; }
  const Counters& counters() const { return counters_; }

 private:
  friend Kernel;
  using Order = std::list<std::shared_ptr<Kernel>>;

  const std::size_t capacity_;
  Jit jit_;
  Counters counters_;
  std::mutex mutex_;
  Order newest_first_;
  absl::flat_hash_map<KernelSpec, Order::iterator> by_spec_;
};

}  // namespace opchain::daemon
