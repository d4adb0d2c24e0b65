// The kernels that were compiled with the worker, and what the jobs that launch them share.
#pragma once

#include <array>

#include "daemon/compiler/nest.h"
#include "daemon/devices/cuda/jobs/jobs.h"
#include "daemon/devices/cuda/kernels/parameters.h"

namespace opchain::daemon::cuda {

// One for each file of kernels/.
enum class Family : std::uint8_t { kMovement, kIndexing, kScan, kSort, kProduct };

// In the order of the table in builtins.cc.
enum class Builtin : std::uint8_t {
  kPack,
  kFill,
  kSequence,
  kResolve,
  kGather,
  kScatter,
  kScanIntegersByThread,
  kScanRealsByThread,
  kScanIntegersByBlock,
  kScanRealsByBlock,
  kPositions,
  kSortTiles32,
  kSortTiles64,
  kMergeRuns32,
  kMergeRuns64,
  kSearch,
  kMultiplyInt32,
  kMultiplyInt64,
  kMultiplyFloat32,
  kMultiplyFloat64,
  kCount,
};

class Builtins {
 public:
  explicit Builtins(Context& context) : context_(context) {}

  bool loaded(Family family) const { return (loaded_ & bit(family)) != 0; }
  // Blocks. A family stays loaded.
  Status load(Family family);

  // These need the kernel's family. The first is for so many blocks' worth of work, and the second
  // for so many threads'.
  template <class Parameter>
    requires std::has_unique_object_representations_v<Parameter>
  void launch_blocks(Launcher& launcher, Builtin kernel, std::int64_t blocks,
                     const Parameter& parameter) const {
    launcher.launch_with(functions_[static_cast<std::size_t>(kernel)], grid(blocks), parameter);
  }
  void launch(Launcher& launcher, Builtin kernel, std::int64_t threads,
              const auto& parameter) const {
    launch_blocks(launcher, kernel, ceil_div(threads, kernels::kThreads), parameter);
  }

  // Needs Family::kMovement.
  void fill(Launcher& launcher, const TensorView& dense, const Scalar& value) const;

 private:
  static unsigned bit(Family family) { return 1U << static_cast<unsigned>(family); }
  Grid grid(std::int64_t blocks) const;

  Context& context_;
  std::mutex loading_;
  std::atomic<unsigned> loaded_ = 0;
  std::array<Function, static_cast<std::size_t>(Builtin::kCount)> functions_;
};

// A job that needs only some families of built-in kernels.
class BuiltinJob : public Job {
 public:
  bool ready() override;
  Status prepare() override;

 protected:
  BuiltinJob(const Tools& tools, std::initializer_list<Family> families)
      : builtins_(tools.builtins), families_(families) {}

  Builtins& builtins() const { return *builtins_; }

 private:
  std::shared_ptr<Builtins> builtins_;
  absl::InlinedVector<Family, 4> families_;
};

// Hands out the parts of a job's scratch memory, as offsets.
class ScratchPlan {
 public:
  std::size_t add(std::size_t bytes) {
    constexpr std::size_t kAlignment = 256;
    const std::size_t offset = bytes_;
    bytes_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
    return offset;
  }
  std::size_t bytes() const { return bytes_; }

 private:
  std::size_t bytes_ = 0;
};

inline kernels::Elements elements_at(std::byte* data, DType dtype) {
  return {data, dtype, static_cast<std::uint8_t>(item_size(dtype))};
}
inline kernels::Elements elements_of(const TensorView& view) {
  return elements_at(view.data, view.dtype);
}

// Adds an outermost axis, merged with the one before if possible.
void wrap(kernels::Layout& layout, std::int64_t extent, std::int64_t stride);
// Of the axes from `first` to before `end`, or of all.
kernels::Layout layout_of(const TensorView& view, std::size_t first = 0,
                          std::size_t end = SIZE_MAX);
std::int64_t size_of(const kernels::Layout& layout);

// The lowest set bit of this is an alignment that every offset has.
std::uint64_t stride_bits(const kernels::Layout& layout, int first_axis = 0);

// Turns a layout of items into one of the widest units that it can be copied in, and returns their
// size. That divides `others`: all addresses and further offsets, or'ed together.
std::int64_t widen_units(kernels::Layout& layout, std::int64_t item, std::uint64_t others);

// A stable sort of each row of `input`. Its scratch memory is aligned as a job's.
class Sorter {
 public:
  enum class Yields : bool { kValues, kPositions };

  Sorter(const TensorSpec& input, Yields yields, bool descending);

  std::size_t scratch_bytes() const { return scratch_.bytes(); }
  // Needs Family::kSort.
  void emit(const Builtins& builtins, Launcher& launcher, const TensorView& input, std::byte* out,
            std::byte* scratch) const;

 private:
  Yields yields_;
  bool descending_;
  bool wide_;
  int merges_ = 0;
  ScratchPlan scratch_;
  std::array<std::size_t, 2> keys_ = {};
  std::size_t positions_ = 0;
};

}  // namespace opchain::daemon::cuda
