// scatter and scatter_add. The values for each element are applied in row-major order, so repeated
// indices always give the same result. Threads share out the axes that aren't indexed.
#include <cstring>

#include "core/dispatch.h"
#include "core/ops/axes.h"
#include "daemon/devices/cpu/arithmetic.h"
#include "daemon/devices/cpu/indices.h"
#include "daemon/devices/cpu/jobs.h"
#include "daemon/devices/primitives.h"

namespace opchain::daemon {
namespace {

// Values at a time, which then stay in the first-level cache.
constexpr std::int64_t kBatch = Indices::kBatch;
constexpr std::int64_t kValueCost = 8;
constexpr std::int64_t kStepValues = kStepWork / kValueCost;
// A tile has at least so much of each slice.
constexpr std::int64_t kLeastPiece = 1024;

// Applies `length` values, `stride` elements apart, at each offset from `base`.
using Apply = void(std::byte* base, std::span<const std::int64_t> offsets, std::int64_t length,
                   std::int64_t stride, const std::byte* values);

template <class T, bool kAdds>
void apply(std::byte* base, std::span<const std::int64_t> offsets, std::int64_t length,
           std::int64_t stride, const std::byte* values) {
  const auto update = [](T& element, T value) {
    if constexpr (!kAdds) {
      element = value;
    } else if constexpr (std::floating_point<T>) {
      element += value;
    } else if constexpr (!std::is_arithmetic_v<T>) {
      element = Half<T>::encode(Half<T>::decode(element) + Half<T>::decode(value));
    } else {
      element = narrow<T>(widen(element) + widen(value));
    }
  };
  const T* __restrict value = reinterpret_cast<const T*>(values);
  for (const std::int64_t offset : offsets) {
    T* __restrict slice = reinterpret_cast<T*>(base + offset);
    if (length == 1) {
      update(*slice, *value);
    } else if (stride == 1) {
      for (std::int64_t i = 0; i < length; ++i) update(slice[i], value[i]);
    } else {
      for (std::int64_t i = 0; i < length; ++i) update(slice[i * stride], value[i]);
    }
    value += length;
  }
}

class ScatterJob final : public Job {
 public:
  explicit ScatterJob(const Call& call)
      : output_(call.output),
        indices_(output_, call.attributes, call.inputs.subspan(2)),
        outer_(indices_.outer()),
        slice_size_(indices_.slice().size()),
        values_(broadcast_view(*call.inputs[1], selection_shape(call))),
        apply_(dispatch(output_.dtype, [&]<class T>(std::type_identity<T>) -> Apply* {
          return call.op.name == "scatter_add" ? apply<T, true> : apply<T, false>;
        })) {
    const TensorView slice = indices_.slice();
    for (std::size_t axis = 0; axis < slice.shape.size(); ++axis) {
      runs_.append({slice.shape[axis], {byte_stride(slice, axis)}});
    }
    run_ = runs_.remove_innermost();
    plan_tiles();
  }

  Status run(const Step& step) override {
    const std::int64_t from = step.tile % pieces_ * piece_size_;
    const std::int64_t width = std::min(piece_size_, slice_size_ - from);
    const std::int64_t first = step.tile / pieces_ * slices_per_tile_;
    const std::int64_t own = std::min(slices_per_tile_, slices_ - first) * width;

    std::array<std::int64_t, kBatch> storage;
    const std::int64_t end = std::min(own, (step.number + 1) * kStepValues);
    for (std::int64_t at = step.number * kStepValues; at < end;) {
      // Whole slices, or else a part of one.
      const std::int64_t slice = first + (at / width);
      const std::int64_t within = from + (at % width);
      const std::int64_t index = slice % indices_.count();
      const std::int64_t room = std::min(kBatch, end - at);
      const std::int64_t length =
          std::min({room, from + width - within, run_.extent - (within % run_.extent)});
      const std::int64_t slices =
          length < slice_size_ ? 1 : std::min(room / length, indices_.count() - index);

      const std::span offsets = std::span(storage).first(slices);
      OPCHAIN_RETURN_IF_FAILED(indices_.resolve(index, offsets));
      apply_(output_.data + outer_.offset(slice / indices_.count(), 0) +
                 runs_.offset(within / run_.extent, 0) + (within % run_.extent * run_.strides[0]),
             offsets, length, run_.strides[0] / item_bytes(output_.dtype),
             values((slice * slice_size_) + within, slices * length, step.scratch));
      at += slices * length;
    }
    return {};
  }

 private:
  void plan_tiles() {
    if (values_.size() == 0) return set_plan(0, 1, 0);
    piece_size_ = ceil_div(slice_size_, std::max<std::int64_t>(slice_size_ / kLeastPiece, 1));
    pieces_ = ceil_div(slice_size_, piece_size_);
    const std::int64_t count = indices_.count();
    slices_ = outer_.size() * count;
    slices_per_tile_ = count * std::min(ceil_div(kStepValues, count * piece_size_), outer_.size());
    set_plan(pieces_ * ceil_div(slices_, slices_per_tile_),
             ceil_div(slices_per_tile_ * piece_size_, kStepValues),
             total_work(values_.size(), kValueCost));
  }

  // So many, from a row-major position on, without gaps.
  const std::byte* values(std::int64_t first, std::int64_t count, Buffer& scratch) const {
    if (values_.dense()) return values_.data + (first * item_bytes(values_.dtype));
    std::byte* const packed = scratch.reserve(kBatch * item_size(values_.dtype));
    copy_elements(values_, first, count, packed);
    return packed;
  }

  const TensorView& output_;
  const Indices indices_;
  const Nest outer_;
  const std::int64_t slice_size_;
  const TensorView values_;
  Apply* const apply_;
  // A slice is made of evenly spaced runs.
  Nest runs_;
  Axis run_;

  // A tile is one piece of every slice, for some of the outer positions.
  std::int64_t pieces_ = 1;
  std::int64_t piece_size_ = 0;
  std::int64_t slices_ = 0;
  std::int64_t slices_per_tile_ = 0;
};

}  // namespace

std::unique_ptr<Job> make_scatter_job(const Call& call) {
  return std::make_unique<ScatterJob>(call);
}

}  // namespace opchain::daemon
