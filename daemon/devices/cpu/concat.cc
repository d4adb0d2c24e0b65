// concat: each input is converted into its window on the output.
#include <vector>

#include "core/ops/axes.h"
#include "daemon/devices/cpu/jobs.h"
#include "daemon/devices/cpu/sweep.h"

namespace opchain::daemon {
namespace {

class ConcatJob final : public Job {
 public:
  ConcatJob(const Call& call, KernelFinder& kernels) {
    const TensorView& output = call.output;
    const std::size_t along = *resolve_only_axis(call.attributes.axes, output.shape.size());
    std::byte* window = output.data;
    std::int64_t tiles = 0;
    std::int64_t work = 0;
    parts_.reserve(call.inputs.size());
    for (const TensorView* input : call.inputs) {
      if (input->shape[along] == 0) continue;
      Nest nest;
      for (std::size_t axis = 0; axis < output.shape.size(); ++axis) {
        nest.append({input->shape[axis], {byte_stride(*input, axis), byte_stride(output, axis)}});
      }
      KernelSpec copy = spec_of(cast_op({input->dtype}, output.dtype));
      Sweep& sweep =
          parts_.emplace_back(Part{tiles, {std::move(nest), {input->data, window}, copy}}).sweep;
      sweep.bind(*use(kernels.find(copy)));
      tiles += sweep.tiles();
      work += sweep.work();
      window += input->shape[along] * byte_stride(output, along);
    }
    set_plan(tiles, 1, work);
  }

  Status run(const Step& step) override {
    const Part& part =
        *std::prev(std::ranges::upper_bound(parts_, step.tile, {}, &Part::first_tile));
    return part.sweep.run(step.tile - part.first_tile);
  }

 private:
  struct Part {
    std::int64_t first_tile;
    Sweep sweep;
  };

  std::vector<Part> parts_;
};

}  // namespace

std::unique_ptr<Job> make_concat_job(const Call& call, KernelFinder& kernels) {
  return std::make_unique<ConcatJob>(call, kernels);
}

}  // namespace opchain::daemon
