// Ops that depend on the order along an axis: scans, positions, sorts and searches.
#include <optional>

#include "daemon/devices/cuda/jobs/builtins.h"
#include "daemon/devices/primitives.h"

namespace opchain::daemon::cuda {
namespace {

using kernels::kPerThread;
using kernels::kTile;
using kernels::Layout;

// A scan in passes that depend on the shape alone: each chunk's total, a scan of those totals in
// the same way, and then each chunk from the total before it. As on the CPU, floats are accumulated
// in double.
class Scanner {
 public:
  // The output is dense as (lines / inner, length, inner).
  Scanner(const Layout& across, const Layout& along, std::int64_t inner, bool real, bool multiplies)
      : total_dtype_(real ? DType::kFloat64 : DType::kUInt64) {
    scan_.multiplies = multiplies;
    scan_.lines = size_of(across);
    scan_.inner = inner;
    scan_.length = size_of(along);
    scan_.across = across;
    scan_.along = along;
    const bool by_block = inner == 1 && scan_.length > kMaxThreadChunk;
    scan_.chunk = by_block ? kTile : scan_.lines >= kAmpleLines ? scan_.length : kMaxThreadChunk;
    scan_.chunks = ceil_div(scan_.length, scan_.chunk);
    const std::int64_t chunks = scan_.lines * scan_.chunks;
    if (by_block) {
      kernel_ = real ? Builtin::kScanRealsByBlock : Builtin::kScanIntegersByBlock;
      blocks_ = chunks;
    } else {
      kernel_ = real ? Builtin::kScanRealsByThread : Builtin::kScanIntegersByThread;
      blocks_ = ceil_div(chunks, kernels::kThreads);
    }
    if (scan_.chunks == 1) return;

    constexpr std::int64_t kItem = sizeof(double);
    Layout totals_across;
    wrap(totals_across, inner, kItem);
    wrap(totals_across, scan_.lines / inner, scan_.chunks * inner * kItem);
    Layout totals_along;
    wrap(totals_along, scan_.chunks, inner * kItem);
    next_ = std::make_unique<Scanner>(totals_across, totals_along, inner, real, multiplies);
    scratch_.add(chunks * kItem);
    next_at_ = scratch_.add(next_->scratch_bytes());
  }

  std::size_t scratch_bytes() const { return scratch_.bytes(); }

  // The output may be the very elements of the input.
  void emit(const Builtins& builtins, Launcher& launcher, const kernels::Elements& in,
            const kernels::Elements& out, std::byte* scratch) const {
    kernels::Scan scan = scan_;
    scan.in = in;
    if (next_ != nullptr) {
      scan.totals = scratch;
      builtins.launch_blocks(launcher, kernel_, blocks_, scan);
      const kernels::Elements totals = elements_at(scratch, total_dtype_);
      next_->emit(builtins, launcher, totals, totals, scratch + next_at_);
    }
    scan.out = out;
    builtins.launch_blocks(launcher, kernel_, blocks_, scan);
  }

 private:
  static constexpr std::int64_t kMaxThreadChunk = 128;
  // So many fill a GPU with one thread each.
  static constexpr std::int64_t kAmpleLines = 131'072;

  DType total_dtype_;
  kernels::Scan scan_ = {};
  Builtin kernel_;
  std::int64_t blocks_;
  ScratchPlan scratch_;
  std::unique_ptr<Scanner> next_;
  std::size_t next_at_ = 0;
};

class ScanJob final : public BuiltinJob {
 public:
  ScanJob(const Call& call, const Tools& tools)
      : BuiltinJob(tools, {Family::kScan}), call_(call), scanner_(plan(call)) {}

  std::size_t scratch_bytes() const override { return scanner_.scratch_bytes(); }

  void emit(Launcher& launcher, const Workspace& workspace) override {
    scanner_.emit(builtins(), launcher, elements_of(*call_.inputs[0]), elements_of(call_.output),
                  workspace.scratch);
  }

 private:
  static Scanner plan(const Call& call) {
    const TensorView& input = *call.inputs[0];
    const std::size_t scanned = *resolve_only_axis(call.attributes.axes, input.shape.size());
    Layout across = layout_of(input, scanned + 1);
    const std::int64_t inner = size_of(across);
    for (std::size_t axis = scanned; axis-- > 0;) {
      wrap(across, input.shape[axis], byte_stride(input, axis));
    }
    return {across, layout_of(input, scanned, scanned + 1), inner,
            kind_of(input.dtype) == Kind::kReal, call.op.name == "cumulative_prod"};
  }

  const Call& call_;
  const Scanner scanner_;
};

class PositionsJob final : public BuiltinJob {
 public:
  PositionsJob(const Call& call, const Tools& tools)
      : BuiltinJob(tools, {Family::kScan}), counts_(*call.inputs[0]), output_(call.output) {
    if (counts_.size() == 0) return;
    scanner_.emplace(Layout{}, layout_of(counts_), 1, false, false);
    scratch_.add(counts_.size() * sizeof(std::uint64_t));
    scanner_at_ = scratch_.add(scanner_->scratch_bytes());
  }

  std::size_t scratch_bytes() const override { return scratch_.bytes(); }
  bool can_fail() const override { return counts_.dtype != DType::kBool; }
  Status explain(const Fault& /*fault*/) const override { return bad_counts(); }

  void emit(Launcher& launcher, const Workspace& workspace) override {
    if (!scanner_) return;
    scanner_->emit(builtins(), launcher, elements_of(counts_),
                   elements_at(workspace.scratch, DType::kUInt64), workspace.scratch + scanner_at_);
    builtins().launch(
        launcher, Builtin::kPositions, std::max(counts_.size(), output_.size()),
        kernels::Positions{
            elements_of(counts_), reinterpret_cast<const std::uint64_t*>(workspace.scratch),
            counts_.size(), reinterpret_cast<std::int64_t*>(output_.data), output_.size(),
            can_fail() ? workspace.fault : nullptr, layout_of(counts_)});
  }

 private:
  const TensorView& counts_;
  const TensorView& output_;
  std::optional<Scanner> scanner_;
  ScratchPlan scratch_;
  std::size_t scanner_at_ = 0;
};

class SortJob final : public BuiltinJob {
 public:
  SortJob(const Call& call, const Tools& tools)
      : BuiltinJob(tools, {Family::kSort}),
        call_(call),
        sorter_(*call.inputs[0],
                call.op.name == "argsort" ? Sorter::Yields::kPositions : Sorter::Yields::kValues,
                call.attributes.descending) {}

  std::size_t scratch_bytes() const override { return sorter_.scratch_bytes(); }

  void emit(Launcher& launcher, const Workspace& workspace) override {
    sorter_.emit(builtins(), launcher, *call_.inputs[0], call_.output.data, workspace.scratch);
  }

 private:
  const Call& call_;
  const Sorter sorter_;
};

class SearchJob final : public BuiltinJob {
 public:
  SearchJob(const Call& call, const Tools& tools)
      : BuiltinJob(tools, {Family::kSort}), call_(call) {}

  void emit(Launcher& launcher, const Workspace& /*workspace*/) override {
    const TensorView& sorted = *call_.inputs[0];
    const TensorView& values = *call_.inputs[1];
    builtins().launch(
        launcher, Builtin::kSearch, values.size(),
        kernels::Search{elements_of(sorted), layout_of(sorted).axes[0].stride, sorted.shape[0],
                        values.data, reinterpret_cast<std::int64_t*>(call_.output.data),
                        values.size(), call_.attributes.right, layout_of(values)});
  }

 private:
  const Call& call_;
};

}  // namespace

Sorter::Sorter(const TensorSpec& input, Yields yields, bool descending)
    : yields_(yields), descending_(descending), wide_(item_size(input.dtype) == 8) {
  for (std::int64_t run = kTile; run < input.shape.back(); run *= 2) ++merges_;
  const std::size_t size = input.size();
  for (int i = 0; i < std::min(merges_, 2); ++i) keys_[i] = scratch_.add(size * (wide_ ? 8 : 4));
  if (merges_ > 0 && yields == Yields::kPositions) {
    positions_ = scratch_.add(size * sizeof(std::int64_t));
  }
}

void Sorter::emit(const Builtins& builtins, Launcher& launcher, const TensorView& input,
                  std::byte* out, std::byte* scratch) const {
  const std::size_t last = input.shape.size() - 1;
  const std::int64_t length = input.shape[last];
  const std::int64_t rows = input.size() / length;
  // Passes write to two places by turns, so that the last one writes to `out`.
  const auto written_by = [&](int pass) {
    kernels::Sorted sorted{nullptr,     nullptr, elements_at(nullptr, input.dtype),
                           descending_, rows,    length};
    if (pass < merges_) sorted.keys = scratch + keys_[pass % 2];
    if (yields_ == Yields::kPositions) {
      sorted.positions =
          reinterpret_cast<std::int64_t*>((merges_ - pass) % 2 == 0 ? out : scratch + positions_);
    } else if (pass == merges_) {
      sorted.values.data = out;
    }
    return sorted;
  };

  std::int64_t run = kPerThread;
  while (run < length && run < kTile) run *= 2;
  const std::int64_t tiles = ceil_div(rows * ceil_div(length, run), kTile / run);
  builtins.launch_blocks(
      launcher, wide_ ? Builtin::kSortTiles64 : Builtin::kSortTiles32, tiles,
      kernels::SortTiles{written_by(0), input.data, layout_of(input, last).axes[0].stride, run,
                         layout_of(input, 0, last)});
  for (int pass = 1; pass <= merges_; ++pass, run *= 2) {
    const kernels::Sorted before = written_by(pass - 1);
    builtins.launch_blocks(
        launcher, wide_ ? Builtin::kMergeRuns64 : Builtin::kMergeRuns32, tiles,
        kernels::MergeRuns{written_by(pass), before.keys, before.positions, run});
  }
}

std::unique_ptr<Job> make_scan_job(const Call& call, const Tools& tools) {
  return std::make_unique<ScanJob>(call, tools);
}

std::unique_ptr<Job> make_positions_job(const Call& call, const Tools& tools) {
  return std::make_unique<PositionsJob>(call, tools);
}

std::unique_ptr<Job> make_sort_job(const Call& call, const Tools& tools) {
  return std::make_unique<SortJob>(call, tools);
}

std::unique_ptr<Job> make_search_job(const Call& call, const Tools& tools) {
  return std::make_unique<SearchJob>(call, tools);
}

}  // namespace opchain::daemon::cuda
