// take: the output is a list of slices, one for each outer position and each index.
#include <cstring>

#include "daemon/compiler/nest.h"
#include "daemon/devices/cpu/indices.h"
#include "daemon/devices/cpu/jobs.h"

namespace opchain::daemon {
namespace {

constexpr std::int64_t kIndexBatch = Indices::kBatch;
// The work of fetching a slice from wherever it is, beyond that of its elements.
constexpr std::int64_t kSliceCost = 8;

// The slices at `offsets` from each of `outer.extent` origins, in the order of the output.
struct Slices {
  std::byte* origin;
  Axis outer;
  std::span<const std::int64_t> offsets;

  void for_each(std::byte* out, std::int64_t bytes, auto copy) const {
    const auto [first, axis, each] = *this;
    for (std::int64_t i = 0; i < axis.extent; ++i) {
      for (const std::int64_t offset : each) {
        copy(first + (i * axis.strides[0]) + offset, out);
        out += bytes;
      }
    }
  }

  template <std::size_t kBytes>
  void gather(std::byte* out) const {
    for_each(out, kBytes, [](std::byte* from, std::byte* to) { std::memcpy(to, from, kBytes); });
  }
};

class TakeJob final : public Job {
 public:
  explicit TakeJob(const Call& call)
      : indices_(*call.inputs[0], call.attributes, call.inputs.subspan(1)),
        index_count_(indices_.count()),
        output_(call.output.data),
        outer_(indices_.outer()),
        slice_(indices_.slice()) {
    const TensorView& x = *call.inputs[0];
    slice_size_ = slice_.size();
    slice_dense_ = slice_.dense();

    const std::int64_t cost = slice_dense_ ? ceil_div(item_bytes(x.dtype), 4) : kSliceCost;
    piece_size_ = std::min(slice_size_, kStepWork / cost);
    pieces_ = ceil_div(slice_size_, piece_size_);
    const std::int64_t piece_work = kSliceCost + (piece_size_ * cost);
    slices_ = outer_.size() * index_count_;
    slices_per_tile_ = ceil_div(kStepWork, piece_work);
    set_plan(ceil_div(slices_, slices_per_tile_) * pieces_, 1,
             total_work(total_work(slices_, pieces_), piece_work));
  }

  Status run(const Step& step) override {
    const std::int64_t from = step.tile % pieces_ * piece_size_;
    std::int64_t slice = step.tile / pieces_ * slices_per_tile_;
    const std::int64_t end = std::min(slices_, slice + slices_per_tile_);
    std::int64_t outer = slice / index_count_;
    std::int64_t index = slice % index_count_;

    std::array<std::int64_t, kIndexBatch> storage;
    std::span<std::int64_t> offsets;
    std::int64_t resolved = -1;
    while (slice < end) {
      const std::int64_t count = std::min({kIndexBatch, index_count_ - index, end - slice});
      if (index != resolved || count != std::ssize(offsets)) {
        offsets = std::span(storage).first(count);
        OPCHAIN_RETURN_IF_FAILED(indices_.resolve(index, offsets));
        resolved = index;
      }
      // A short list of indices serves a whole run of outer positions at once.
      Axis run;
      if (count == index_count_ && !outer_.axes().empty()) {
        run = outer_.axes().back();
        run.extent = std::min(run.extent - (outer % run.extent), (end - slice) / count);
      }
      copy({slice_.data + outer_.offset(outer, 0), run, offsets}, from,
           output_ + (((slice * slice_size_) + from) * item_bytes(slice_.dtype)));
      slice += count * run.extent;
      index += count;
      if (index == index_count_) {
        index = 0;
        outer += run.extent;
      }
    }
    return {};
  }

 private:
  // Copies one piece of each slice, which starts at element `first`.
  void copy(const Slices& slices, std::int64_t first, std::byte* out) const {
    const std::int64_t item = item_bytes(slice_.dtype);
    const std::int64_t bytes = slice_size_ * item;
    const std::int64_t count = std::min(piece_size_, slice_size_ - first);
    if (!slice_dense_) {
      return slices.for_each(out, bytes,
                             [&, view = slice_](std::byte* from, std::byte* to) mutable {
                               view.data = from;
                               copy_elements(view, first, count, to);
                             });
    }
    if (bytes == 1) return slices.gather<1>(out);
    if (bytes == 2) return slices.gather<2>(out);
    if (bytes == 4) return slices.gather<4>(out);
    if (bytes == 8) return slices.gather<8>(out);
    slices.for_each(out, bytes, [=](std::byte* from, std::byte* to) {
      std::memcpy(to, from + (first * item), count * item);
    });
  }

  Indices indices_;
  std::int64_t index_count_;
  std::byte* output_;

  Nest outer_;
  TensorView slice_;  // The first one.
  std::int64_t slice_size_;
  bool slice_dense_;

  // A tile is several whole slices, or one piece of a long one.
  std::int64_t slices_;
  std::int64_t slices_per_tile_;
  std::int64_t pieces_;
  std::int64_t piece_size_;
};

}  // namespace

std::unique_ptr<Job> make_take_job(const Call& call) { return std::make_unique<TakeJob>(call); }

}  // namespace opchain::daemon
