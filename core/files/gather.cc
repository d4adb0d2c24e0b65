#include "core/files/gather.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>

namespace opchain::files {
namespace {

constexpr auto kScratchBytes = static_cast<std::int64_t>(kGatherScratchBytes);
constexpr auto kMaxGapBytes = static_cast<std::int64_t>(kMaxGatherGapBytes);
// From this length on, a run is worth a system call that spares it the copy through scratch.
constexpr std::int64_t kMinDirectBytes = 16 * kKiB;
// How often a long run looks whether it has been abandoned.
constexpr std::int64_t kMaxDirectBytes = 8 * kMiB;
constexpr std::int64_t kCacheLineBytes = 64;

// One level of a loop nest. The strides are in bytes.
struct Axis {
  std::int64_t extent = 1;
  std::int64_t from = 0;
  std::int64_t to = 0;
};
using Axes = absl::InlinedVector<Axis, 6>;

template <std::int64_t kItem>
void copy(std::span<const Axis> axes, const std::byte* from, std::byte* to) {
  const Axis axis = axes.front();
  if (axes.size() > 1) {
    for (std::int64_t i = 0; i < axis.extent; ++i) {
      copy<kItem>(axes.subspan(1), from + (i * axis.from), to + (i * axis.to));
    }
  } else if (axis.from == kItem && axis.to == kItem) {
    std::memcpy(to, from, axis.extent * kItem);
  } else {
    for (std::int64_t i = 0; i < axis.extent; ++i) {
      std::memcpy(to + (i * axis.to), from + (i * axis.from), kItem);
    }
  }
}

// Copies in the destination's order, as scattered loads cost less than scattered stores.
void copy(Axes axes, std::int64_t item, const std::byte* from, std::byte* to) {
  std::ranges::sort(axes, std::greater(), [](const Axis& axis) { return std::abs(axis.to); });
  // clang-format off
  switch (item) {
    case 1: return copy<1>(axes, from, to);
    case 2: return copy<2>(axes, from, to);
    case 4: return copy<4>(axes, from, to);
    default: return copy<8>(axes, from, to);
  }
  // clang-format on
}

// The fewest loops that visit a selection in the file's order, outermost first.
struct Walk {
  Axes axes;
  std::int64_t from = 0;
  std::int64_t to = 0;
};

Walk in_file_order(const Selection& selection, std::int64_t item) {
  Walk walk{.axes = {}, .from = selection.offset * item};
  const Dims dense = dense_strides(selection.shape);
  Axes axes;
  for (std::size_t i = 0; i < dense.size(); ++i) {
    if (selection.shape[i] == 1) continue;
    Axis axis{selection.shape[i], selection.strides[i] * item, dense[i] * item};
    if (axis.from < 0) {
      walk.from += (axis.extent - 1) * axis.from;
      walk.to += (axis.extent - 1) * axis.to;
      axis = {axis.extent, -axis.from, -axis.to};
    }
    axes.push_back(axis);
  }
  std::ranges::sort(axes, std::greater(), &Axis::from);

  for (const Axis& axis : axes) {
    Axis* outer = walk.axes.empty() ? nullptr : &walk.axes.back();
    if (outer && outer->from == axis.extent * axis.from && outer->to == axis.extent * axis.to) {
      *outer = {outer->extent * axis.extent, axis.from, axis.to};
    } else {
      walk.axes.push_back(axis);
    }
  }
  if (walk.axes.empty()) walk.axes.push_back({1, item, item});
  return walk;
}

// What one system call reads: `count` steps of the axis `axis`, and all of the axes within it.
struct Piece {
  std::size_t axis = 0;
  std::int64_t count = 1;
  std::int64_t step_bytes = 0;  // The stretch of the file that one step covers.
  bool direct = false;          // Whether it can go straight to the destination.
};

Piece largest_piece(std::span<const Axis> axes, std::int64_t item, std::int64_t budget_bytes) {
  const Axis& row = axes.back();
  const bool row_is_dense = row.from == item && row.to == item;
  const Piece direct{axes.size() - 1, kMaxDirectBytes / item, item, true};
  if (row_is_dense && (axes.size() == 1 || row.extent * item >= kMinDirectBytes)) return direct;

  Piece piece{.axis = axes.size() - 1, .step_bytes = item};
  for (;; --piece.axis) {
    const Axis& axis = axes[piece.axis];
    const bool near = axis.from - piece.step_bytes <= kMaxGapBytes;
    const std::int64_t fit = near ? 1 + ((budget_bytes - piece.step_bytes) / axis.from) : 1;
    piece.count = std::min(axis.extent, fit);
    if (piece.count < axis.extent || piece.axis == 0) break;
    piece.step_bytes += (axis.extent - 1) * axis.from;
  }
  const bool one_row = piece.count == 1 && piece.axis + 2 == axes.size();
  return row_is_dense && one_row ? direct : piece;
}

class Gatherer {
 public:
  Gatherer(const InputFile& file, Axes axes, std::int64_t item, const std::atomic<bool>& abandoned)
      : file_(file), abandoned_(abandoned), item_(item), axes_(std::move(axes)) {
    piece_ = largest_piece(axes_, item_, kScratchBytes);

    // In a column-major file, neighbours in the result lie far apart. Reading a piece of several
    // columns at a time lets each cache line of the result be written once.
    const Axis outer = axes_.front();
    const std::int64_t lanes = std::min(outer.extent, kCacheLineBytes / item_);
    const bool transposed = axes_.size() > 1 && std::abs(outer.to) == item_;
    if (transposed && (piece_.axis > 0 || piece_.count < lanes)) {
      columns_ = outer;
      lanes_ = lanes;
      axes_.erase(axes_.begin());
      piece_ = largest_piece(axes_, item_, kScratchBytes / lanes_);
    }
    if (!piece_.direct) {
      scratch_ = std::make_unique_for_overwrite<std::byte[]>(lanes_ * piece_bytes(piece_.count));
    }
  }

  Status run(std::int64_t from, std::byte* to) {
    for (std::int64_t i = 0; i < columns_.extent; i += lanes_) {
      OPCHAIN_RETURN_IF_FAILED(descend(0, std::min(lanes_, columns_.extent - i),
                                       from + (i * columns_.from), to + (i * columns_.to)));
    }
    return {};
  }

 private:
  std::int64_t piece_bytes(std::int64_t count) const {
    return ((count - 1) * axes_[piece_.axis].from) + piece_.step_bytes;
  }

  Status descend(std::size_t depth, std::int64_t lanes, std::int64_t from, std::byte* to) {
    const Axis& axis = axes_[depth];
    const bool arrived = depth == piece_.axis;
    const std::int64_t step = arrived ? piece_.count : 1;
    for (std::int64_t i = 0; i < axis.extent; i += step) {
      const std::int64_t source = from + (i * axis.from);
      std::byte* target = to + (i * axis.to);
      OPCHAIN_RETURN_IF_FAILED(
          arrived ? read_piece(std::min(step, axis.extent - i), lanes, source, target)
                  : descend(depth + 1, lanes, source, target));
    }
    return {};
  }

  Status read_piece(std::int64_t count, std::int64_t lanes, std::int64_t from, std::byte* to) {
    if (abandoned_.load(std::memory_order_relaxed)) {
      return failure(ErrorCode::kCancelled, "loading {} was cancelled", file_.label());
    }
    const std::int64_t bytes = piece_bytes(count);
    if (piece_.direct) return file_.read(from, std::span(to, bytes));

    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      OPCHAIN_RETURN_IF_FAILED(file_.read(from + (lane * columns_.from),
                                          std::span(scratch_.get() + (lane * bytes), bytes)));
    }
    Axes loops(axes_.begin() + piece_.axis, axes_.end());
    loops.front().extent = count;
    if (lanes > 1) loops.push_back({lanes, bytes, columns_.to});
    copy(std::move(loops), item_, scratch_.get(), to);
    return {};
  }

  const InputFile& file_;
  const std::atomic<bool>& abandoned_;
  std::int64_t item_;
  Axes axes_;
  Piece piece_;
  // The outermost axis of a column-major file, taken out of axes_ and walked lanes_ at a time.
  Axis columns_;
  std::int64_t lanes_ = 1;
  std::unique_ptr<std::byte[]> scratch_;
};

}  // namespace

Status gather(const InputFile& file, std::int64_t start, const Selection& selection, DType dtype,
              std::byte* out, const std::atomic<bool>& abandoned) {
  if (std::ranges::contains(selection.shape, 0)) return {};
  const auto item = static_cast<std::int64_t>(item_size(dtype));
  const Walk walk = in_file_order(selection, item);
  return Gatherer(file, walk.axes, item, abandoned).run(start + walk.from, out + walk.to);
}

}  // namespace opchain::files
