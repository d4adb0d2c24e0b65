// scatter and scatter_add. The values are applied one by one in row-major order, so repeated
// indices always give the same result.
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
    set_plan(1, std::max<std::int64_t>(ceil_div(values_.size(), kStepValues), 1),
             total_work(values_.size(), kValueCost));
  }

  Status run(const Step& step) override {
    std::array<std::int64_t, kBatch> storage;
    const std::int64_t end = std::min(values_.size(), (step.number + 1) * kStepValues);
    for (std::int64_t at = step.number * kStepValues; at < end;) {
      // Whole slices, or else a piece of one.
      const std::int64_t slice = at / slice_size_;
      const std::int64_t within = at % slice_size_;
      const std::int64_t index = slice % indices_.count();
      const std::int64_t room = std::min(kBatch, end - at);
      const std::int64_t length = std::min(room, run_.extent - (within % run_.extent));
      const std::int64_t slices =
          length < slice_size_ ? 1 : std::min(room / length, indices_.count() - index);

      const std::span offsets = std::span(storage).first(slices);
      OPCHAIN_RETURN_IF_FAILED(indices_.resolve(index, offsets));
      const std::byte* values = values_.data + (at * item_bytes(values_.dtype));
      if (!values_.dense()) {
        std::byte* const packed = step.scratch.reserve(kBatch * item_size(values_.dtype));
        copy_elements(values_, at, slices * length, packed);
        values = packed;
      }
      apply_(output_.data + outer_.offset(slice / indices_.count(), 0) +
                 runs_.offset(within / run_.extent, 0) + (within % run_.extent * run_.strides[0]),
             offsets, length, run_.strides[0] / item_bytes(output_.dtype), values);
      at += slices * length;
    }
    return {};
  }

 private:
  const TensorView& output_;
  const Indices indices_;
  const Nest outer_;
  const std::int64_t slice_size_;
  const TensorView values_;
  Apply* const apply_;
  // A slice is made of evenly spaced runs.
  Nest runs_;
  Axis run_;
};

}  // namespace

std::unique_ptr<Job> make_scatter_job(const Call& call) {
  return std::make_unique<ScatterJob>(call);
}

}  // namespace opchain::daemon
