// An op, cut into pieces that are each over within a few milliseconds.
#pragma once

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <memory>
#include <new>
#include <utility>

#include "daemon/compiler/kernel_cache.h"
#include "daemon/compiler/nest.h"

namespace opchain::daemon {

// Work is counted in the units of cost(), each about a quarter of a nanosecond.
// An op of up to this much runs on the thread that enqueues it.
inline constexpr std::int64_t kInlineWork = 1 << 18;
// That thread also joins the pool's for one of this much each, if it has the device to itself:
// handing it over and back would take a tenth of its time.
inline constexpr std::int64_t kSolitaryWork = 1 << 22;
// What a step aims for. Matmul's steps are larger.
inline constexpr std::int64_t kStepWork = 1 << 18;

inline constexpr std::size_t kCacheLine = 64;

// The work of so many pieces. It stops growing far above those bounds, and far below an overflow.
constexpr std::int64_t total_work(std::int64_t pieces, std::int64_t each) {
  constexpr std::int64_t kPlenty = std::int64_t{1} << 30;
  return std::min(std::min(pieces, kPlenty) * std::min(each, kPlenty), kPlenty);
}

// A quotient and its remainder. A small op has only tile 0, and its divisions would be a tenth of
// it.
constexpr std::pair<std::int64_t, std::int64_t> divided(std::int64_t a, std::int64_t b) {
  return a < b ? std::pair(std::int64_t{0}, a) : std::pair(a / b, a % b);
}

// Uninitialised memory, aligned to a cache line, that only grows.
class Buffer {
 public:
  // Growing loses the contents.
  std::byte* reserve(std::size_t bytes) {
    if (bytes > size_) {
      data_.reset(new (std::align_val_t{kCacheLine}) std::byte[bytes]);
      size_ = bytes;
    }
    return data_.get();
  }

 private:
  struct Free {
    void operator()(std::byte* data) const {
      operator delete[](data, std::align_val_t{kCacheLine});
    }
  };
  std::unique_ptr<std::byte[], Free> data_;
  std::size_t size_ = 0;
};

struct Step {
  std::int64_t tile;
  std::int64_t number;  // Within the tile.
  Buffer& scratch;      // The thread's: it holds nothing from one step to the next.
  Buffer& carry;        // The tile's: it lasts through all its steps.
};

// Tiles are independent, and start in order. The steps of one tile run one after another, though
// not always on one thread. The cut depends on the op alone, so its result can't depend on threads.
class Job {
 public:
  virtual ~Job() = default;

  std::int64_t tiles() const { return tiles_; }
  std::int64_t steps_per_tile() const { return steps_; }
  std::int64_t work() const { return work_; }

  // Until this holds, prepare() must be called, and nothing else.
  virtual bool ready() const {
    return std::ranges::all_of(kernels_, [](const auto& kernel) { return kernel->ready(); });
  }
  // Compiles one kernel, or does as much other work.
  virtual Status prepare() {
    const auto next =
        std::ranges::find_if(kernels_, [](const auto& kernel) { return !kernel->ready(); });
    return next == kernels_.end() ? Status() : (*next)->compile();
  }

  // Readies the job to run again, after its views' data pointers have changed. False if it can't.
  virtual bool rebind() { return false; }

  virtual Status run(const Step& step) = 0;
  // Follows the last step, if all went well.
  virtual void finish() {}

 protected:
  void set_plan(std::int64_t tiles, std::int64_t steps_per_tile, std::int64_t work) {
    tiles_ = tiles;
    steps_ = steps_per_tile;
    work_ = work;
  }

  // Keeps the kernel for as long as the job lasts, and has it compiled before the first step.
  const Kernel* use(const std::shared_ptr<Kernel>& kernel) {
    if (!std::ranges::contains(kernels_, kernel)) kernels_.push_back(kernel);
    return kernel.get();
  }

 private:
  std::int64_t tiles_ = 1;
  std::int64_t steps_ = 1;
  std::int64_t work_ = 0;
  absl::InlinedVector<std::shared_ptr<Kernel>, 3> kernels_;
};

}  // namespace opchain::daemon
