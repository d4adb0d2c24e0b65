// take and the scatters. Both first turn their index tensors into one list of checked places.
#include <optional>

#include "daemon/devices/cuda/jobs/builtins.h"
#include "daemon/devices/primitives.h"

namespace opchain::daemon::cuda {
namespace {

class IndexingJob : public BuiltinJob {
 public:
  std::size_t scratch_bytes() const final { return scratch_.bytes(); }
  bool can_fail() const final { return true; }

  Status explain(const Fault& fault) const final {
    const std::int64_t index = fault.details[0];
    const std::size_t number = fault.details[1];
    const std::size_t axis = axis_ + number;
    if (is_signed(indices_[number]->dtype)) return index_out_of_range(index, axis, x_.shape[axis]);
    return index_out_of_range(static_cast<std::uint64_t>(index), axis, x_.shape[axis]);
  }

 protected:
  IndexingJob(const Tools& tools, std::initializer_list<Family> families, const TensorView& x,
              const Attributes& attributes, std::span<const TensorView* const> indices)
      : BuiltinJob(tools, families),
        x_(x),
        indices_(indices),
        axis_(indexed_axis(attributes, x.shape.size())),
        places_{DType::kInt64, index_shape(indices)},
        places_at_(scratch_.add(places_.bytes())),
        first_bad_at_(scratch_.add(sizeof(std::uint64_t))) {}

  std::int64_t place_count() const { return places_.size(); }
  // How many different places there are.
  std::int64_t place_limit() const {
    return size_of(layout_of(x_, axis_, axis_ + indices_.size()));
  }
  std::size_t reserve(std::size_t bytes) { return scratch_.add(bytes); }

  // Emits the checks, and describes the selected elements of `x`.
  kernels::Selection select(Launcher& launcher, const Workspace& workspace) const {
    std::byte* const first_bad = workspace.scratch + first_bad_at_;
    const kernels::Places places{reinterpret_cast<std::int64_t*>(workspace.scratch + places_at_),
                                 place_count(), reinterpret_cast<std::uint64_t*>(first_bad)};
    builtins().fill(launcher, dense_view({DType::kUInt64, {}}, first_bad),
                    kernels::Places::kNoneBad);
    for (std::size_t n = 0; n < indices_.size(); ++n) {
      builtins().launch(launcher, Builtin::kResolve, places.count,
                        kernels::Resolve{places, elements_of(*indices_[n]),
                                         static_cast<std::int64_t>(n), x_.shape[axis_ + n],
                                         layout_of(broadcast_view(*indices_[n], places_.shape))});
    }
    const std::size_t end = axis_ + indices_.size();
    kernels::Selection selection{places,
                                 workspace.fault,
                                 x_.data,
                                 0,
                                 0,
                                 layout_of(x_, 0, axis_),
                                 layout_of(x_, axis_, end),
                                 layout_of(x_, end)};
    count(selection);
    return selection;
  }

  static void count(kernels::Selection& selection) {
    selection.slice_size = size_of(selection.slice);
    selection.count = size_of(selection.outer) * selection.places.count * selection.slice_size;
  }

 private:
  const TensorView& x_;
  const std::span<const TensorView* const> indices_;
  const std::size_t axis_;
  const TensorSpec places_;
  ScratchPlan scratch_;
  const std::size_t places_at_;
  const std::size_t first_bad_at_;
};

class TakeJob final : public IndexingJob {
 public:
  TakeJob(const Call& call, const Tools& tools)
      : IndexingJob(tools, {Family::kMovement, Family::kIndexing}, *call.inputs[0], call.attributes,
                    call.inputs.subspan(1)),
        output_(call.output) {}

  void emit(Launcher& launcher, const Workspace& workspace) override {
    kernels::Gather gather{output_.data, 0, select(launcher, workspace)};
    kernels::Selection& selection = gather.selection;
    gather.unit = widen_units(selection.slice, item_bytes(output_.dtype),
                              address(selection.x) | address(gather.out) |
                                  stride_bits(selection.outer) | stride_bits(selection.indexed));
    count(selection);
    builtins().launch(launcher, Builtin::kGather, selection.count, gather);
  }

 private:
  const TensorView& output_;
};

// A stable sort of the places brings repeated ones together, in the order of their indices.
class ScatterJob final : public IndexingJob {
 public:
  ScatterJob(const Call& call, const Tools& tools)
      : IndexingJob(tools, {Family::kMovement, Family::kIndexing, Family::kSort}, call.output,
                    call.attributes, call.inputs.subspan(2)),
        values_(*call.inputs[1]),
        shape_(selection_shape(call)),
        adds_(call.op.name == "scatter_add") {
    const bool atomic =
        adds_ && kind_of(values_.dtype) == Kind::kInteger && item_size(values_.dtype) >= 4;
    if (atomic || place_count() < 2) return;
    // The low half of each place is often all of it.
    const bool narrow = place_limit() <= UINT32_MAX;
    keys_ = {{narrow ? DType::kUInt32 : DType::kUInt64, {place_count()}}, {narrow ? 2 : 1}};
    sorter_.emplace(keys_, Sorter::Yields::kPositions, false);
    order_at_ = reserve(place_count() * sizeof(std::int64_t));
    sorter_at_ = reserve(sorter_->scratch_bytes());
  }

  void emit(Launcher& launcher, const Workspace& workspace) override {
    if (std::ranges::contains(shape_, 0)) return;
    kernels::Scatter scatter{elements_of(values_), adds_, nullptr,
                             layout_of(broadcast_view(values_, shape_)),
                             select(launcher, workspace)};
    // After a bad index this sorts what happens to be there, and nothing reads the result.
    if (sorter_) {
      std::byte* const order = workspace.scratch + order_at_;
      keys_.data = reinterpret_cast<std::byte*>(scatter.selection.places.places);
      sorter_->emit(builtins(), launcher, keys_, order, workspace.scratch + sorter_at_);
      scatter.order = reinterpret_cast<const std::int64_t*>(order);
    }
    builtins().launch(launcher, Builtin::kScatter, scatter.selection.count, scatter);
  }

 private:
  const TensorView& values_;
  const Dims shape_;
  const bool adds_;
  TensorView keys_;
  std::optional<Sorter> sorter_;
  std::size_t order_at_ = 0;
  std::size_t sorter_at_ = 0;
};

}  // namespace

std::unique_ptr<Job> make_take_job(const Call& call, const Tools& tools) {
  return std::make_unique<TakeJob>(call, tools);
}

std::unique_ptr<Job> make_scatter_job(const Call& call, const Tools& tools) {
  return std::make_unique<ScatterJob>(call, tools);
}

}  // namespace opchain::daemon::cuda
