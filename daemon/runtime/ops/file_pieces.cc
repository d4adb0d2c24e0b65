#include "daemon/runtime/ops/file_pieces.h"

#include <future>

#include "core/ops/indexing.h"

namespace opchain::daemon {
namespace {

constexpr std::size_t kPieceBytes = 16 * kMiB;

// Calls `visit(corner, box, buffer)` for boxes that tile `whole` in row-major order. Each starts at
// the indices `corner`, and fits the buffer.
template <class Visit>
Status for_each_piece(const TensorSpec& whole, const Visit& visit) {
  if (whole.size() == 0) return {};
  const auto buffer =
      std::make_unique_for_overwrite<std::byte[]>(std::min(whole.bytes(), kPieceBytes));
  const std::size_t rank = whole.shape.size();
  Dims steps(rank);
  auto room = static_cast<std::int64_t>(kPieceBytes / item_size(whole.dtype));
  for (std::size_t axis = rank; axis-- > 0;) {
    steps[axis] = std::min(room, whole.shape[axis]);
    room /= steps[axis];
  }

  Dims corner(rank);
  TensorSpec box = whole;
  for (bool more = true; more;) {
    for (std::size_t axis = 0; axis < rank; ++axis) {
      box.shape[axis] = std::min(steps[axis], whole.shape[axis] - corner[axis]);
    }
    OPCHAIN_RETURN_IF_FAILED(visit(corner, box, buffer.get()));
    more = false;
    for (std::size_t axis = rank; !more && axis-- > 0;) {
      corner[axis] += steps[axis];
      more = corner[axis] < whole.shape[axis];
      if (!more) corner[axis] = 0;
    }
  }
  return {};
}

Status copy_and_wait(Peers& peers, const HeldTensor& source, const HeldTensor& destination,
                     const std::atomic<bool>& abandoned) {
  struct Ending final : Event {
    // The waiter may destroy this before set_value() has returned.
    void signal(Status status) override { std::promise(std::move(promise)).set_value(status); }
    std::promise<Status> promise;
  } ending;
  std::future<Status> ended = ending.promise.get_future();
  peers.copy(source, destination, abandoned, ending);
  return ended.get();
}

// For each axis of `shape`, where `index` starts and its count and step.
std::vector<Selection> ranges_of(const Shape& shape, const Index& index) {
  const auto names_an_axis = [](const IndexEntry& entry) {
    return std::holds_alternative<std::int64_t>(entry) || std::holds_alternative<Slice>(entry);
  };
  const std::size_t unnamed = shape.size() - std::ranges::count_if(index, names_an_axis);
  Index entries;
  for (const IndexEntry& entry : index) {
    if (names_an_axis(entry)) entries.push_back(entry);
    if (std::holds_alternative<Ellipsis>(entry)) entries.insert(entries.end(), unnamed, Slice{});
  }
  entries.resize(shape.size(), Slice{});

  std::vector<Selection> ranges;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Selection& range = ranges.emplace_back(*select({shape[axis]}, {1}, {entries[axis]}));
    range.shape.resize(1, 1);
    range.strides.resize(1, 1);
  }
  return ranges;
}

}  // namespace

Status save_in_pieces(Peers& peers, std::uint32_t device, const TensorView& source,
                      TensorWriter& writer, const std::atomic<bool>& abandoned) {
  const auto item = static_cast<std::int64_t>(item_size(source.dtype));
  return for_each_piece(source, [&](const Dims& corner, const TensorSpec& box, std::byte* buffer) {
    HeldTensor piece{source, nullptr, device};
    piece.view.shape = box.shape;
    for (std::size_t axis = 0; axis < corner.size(); ++axis) {
      piece.view.data += corner[axis] * source.strides[axis] * item;
    }
    const HeldTensor host{dense_view(box, buffer), nullptr, kHostDevice};
    const Status status = copy_and_wait(peers, piece, host, abandoned);
    return status.ok() ? writer.append({buffer, box.bytes()}) : status;
  });
}

Status load_in_pieces(Peers& peers, const TensorReader& reader, std::size_t tensor,
                      const Index& index, std::uint32_t device, std::byte* out,
                      const std::atomic<bool>& abandoned) {
  const TensorInfo& info = reader.tensors()[tensor];
  const std::vector<Selection> ranges = ranges_of(info.shape, index);
  // It differs from the result only by axes of size 1.
  TensorSpec whole{info.dtype, {}};
  for (const Selection& range : ranges) whole.shape.push_back(range.shape[0]);

  return for_each_piece(whole, [&](const Dims& corner, const TensorSpec& box, std::byte* buffer) {
    Index part;
    for (std::size_t axis = 0; axis < ranges.size(); ++axis) {
      const std::int64_t step = ranges[axis].strides[0];
      const std::int64_t start = ranges[axis].offset + (corner[axis] * step);
      const std::int64_t stop = start + (box.shape[axis] * step);
      part.emplace_back(Slice{start, stop < 0 ? std::nullopt : std::optional(stop), step});
    }
    const Status status = reader.read(tensor, part, buffer, abandoned);
    const HeldTensor host{dense_view(box, buffer), nullptr, kHostDevice};
    const HeldTensor piece{dense_view(box, out), nullptr, device};
    out += box.bytes();
    return status.ok() ? copy_and_wait(peers, host, piece, abandoned) : status;
  });
}

}  // namespace opchain::daemon
