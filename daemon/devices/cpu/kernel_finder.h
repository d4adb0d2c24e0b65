// A stream's private memo in front of the device's kernel cache.
#pragma once

#include <array>
#include <memory>

#include "daemon/compiler/kernel_cache.h"

namespace opchain::daemon {

// The spec of a graph of one node, in a form that is quick to build and compare.
struct SingleOp {
  static constexpr std::size_t kMaxInputs = 3;

  const OpDef* op;
  DType compute;
  DType dtype;
  Sink sink = {};
  std::array<Input, kMaxInputs> inputs = {};
};

KernelSpec spec_of(const SingleOp& single);

// The input converted to `dtype`.
SingleOp cast_op(Input input, DType dtype, Sink sink = {});

// For one thread. A hit takes no lock and allocates nothing.
class KernelFinder {
 public:
  explicit KernelFinder(KernelCache& cache) : cache_(cache) {}

  // The reference is good until the next call.
  const std::shared_ptr<Kernel>& find(const SingleOp& single) {
    std::uint64_t types = pack(single.compute, single.sink.stride);
    types = (types << 8) | pack(single.dtype, single.sink.fold);
    for (const Input& input : single.inputs) types = (types << 8) | pack(input.dtype, input.stride);
    const std::uint64_t hash =
        (types ^ (reinterpret_cast<std::uintptr_t>(single.op) << 16)) * 0x9e3779b97f4a7c15;
    Entry& entry = entries_[hash >> (64 - kEntryBits)];
    if (entry.op != single.op || entry.types != types) [[unlikely]] {
      entry = {single.op, types, cache_.find(spec_of(single))};
    } else {
      cache_.counters().hits.fetch_add(1, std::memory_order_relaxed);
    }
    return entry.kernel;
  }

  std::shared_ptr<Kernel> find(const KernelSpec& spec) { return cache_.find(spec); }

 private:
  static constexpr unsigned kEntryBits = 5;

  struct Entry {
    const OpDef* op = nullptr;
    std::uint64_t types = 0;
    std::shared_ptr<Kernel> kernel;
  };

  static std::uint64_t pack(DType dtype, auto tag) {
    return static_cast<std::uint64_t>(dtype) | (static_cast<std::uint64_t>(tag) << 4);
  }

  KernelCache& cache_;
  std::array<Entry, 1U << kEntryBits> entries_;
};

}  // namespace opchain::daemon
