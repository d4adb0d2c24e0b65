// cumulative_sum and cumulative_prod. Each line is accumulated in order, so threads share out lines
// and never one line.
#include "core/dispatch.h"
#include "core/ops/axes.h"
#include "daemon/compiler/nest.h"
#include "daemon/devices/cpu/arithmetic.h"
#include "daemon/devices/cpu/jobs.h"

namespace opchain::daemon {
namespace {

constexpr std::int64_t kElementCost = 4;
constexpr std::int64_t kStepElements = kStepWork / kElementCost;
// So many neighbouring lines advance together, and their totals fit the first-level cache.
constexpr std::int64_t kMaxStripLines = 1024;

// A stretch of a strip. Array 0 of each axis is the input, and array 1 the output.
struct Block {
  const std::byte* input;
  std::byte* output;
  const Axis& along;
  const Axis& across;
  std::int64_t length;
  std::int64_t lines;
  bool first;
  std::byte* totals;
};

template <class T, bool kMultiplies>
void scan(const Block& block) {
  using Total = Wide<T>;
  const auto combine = [](Total total, T value) -> Total {
    if constexpr (std::same_as<T, bool>) {
      return kMultiplies ? total && value : total || value;
    } else {
      return kMultiplies ? total * widen(value) : total + widen(value);
    }
  };
  constexpr auto kItem = static_cast<std::int64_t>(sizeof(T));
  const T* __restrict in = reinterpret_cast<const T*>(block.input);
  T* __restrict out = reinterpret_cast<T*>(block.output);
  Total* __restrict totals = reinterpret_cast<Total*>(block.totals);
  const std::int64_t in_step = block.along.strides[0] / kItem;
  const std::int64_t out_step = block.along.strides[1] / kItem;
  const std::int64_t in_next = block.across.strides[0] / kItem;
  const std::int64_t length = block.length;
  const std::int64_t lines = block.lines;

  // -0.0 is the one sum that changes no float.
  if (block.first) std::fill_n(totals, lines, static_cast<Total>(kMultiplies ? 1.0 : -0.0));
  if (const std::int64_t out_next = block.across.strides[1] / kItem;
      out_next != 1 || lines < kShortAxis) {
    for (std::int64_t line = 0; line < lines; ++line, in += in_next, out += out_next) {
      Total total = totals[line];
      for (std::int64_t i = 0; i < length; ++i) {
        out[i * out_step] = narrow<T>(total = combine(total, in[i * in_step]));
      }
      totals[line] = total;
    }
    return;
  }
  for (std::int64_t i = 0; i < length; ++i) {
    for (std::int64_t line = 0; line < lines; ++line) {
      totals[line] = combine(totals[line], in[(i * in_step) + (line * in_next)]);
      out[(i * out_step) + line] = narrow<T>(totals[line]);
    }
  }
}

class ScanJob final : public Job {
 public:
  explicit ScanJob(const Call& call)
      : input_(*call.inputs[0]),
        output_(call.output),
        scan_(dispatch(output_.dtype, [&]<class T>(std::type_identity<T>) {
          return call.op.name == "cumulative_prod" ? scan<T, true> : scan<T, false>;
        })) {
    const std::size_t scanned = *resolve_only_axis(call.attributes.axes, input_.shape.size());
    for (std::size_t axis = 0; axis < input_.shape.size(); ++axis) {
      const Axis next{input_.shape[axis], {byte_stride(input_, axis), byte_stride(output_, axis)}};
      if (axis == scanned) {
        along_ = next;
      } else {
        outer_.append(next);
      }
    }
    across_ = outer_.remove_innermost();

    // Lines that lie one after another share a strip only if they fit a step whole.
    strip_length_ = std::min(across_.extent, kMaxStripLines);
    if (output_.strides[scanned] == 1) {
      strip_length_ = std::clamp<std::int64_t>(kStepElements / along_.extent, 1, strip_length_);
    }
    block_length_ = std::min(along_.extent, kStepElements / strip_length_);
    strips_ = outer_.size() * ceil_div(across_.extent, strip_length_);
    const std::int64_t steps = ceil_div(along_.extent, block_length_);
    const std::int64_t strip_work = (block_length_ * strip_length_) + kRowOverhead;
    strips_per_tile_ = steps > 1 ? 1 : ceil_div(kStepElements, strip_work);
    set_plan(ceil_div(strips_, strips_per_tile_), steps,
             total_work(total_work(strips_, steps), strip_work * kElementCost));
  }

  Status run(const Step& step) override {
    std::byte* const totals = step.carry.reserve(strip_length_ * sizeof(double));
    const std::int64_t per_row = ceil_div(across_.extent, strip_length_);
    const std::int64_t from = step.number * block_length_;
    const std::int64_t end = std::min(strips_, (step.tile + 1) * strips_per_tile_);
    for (std::int64_t strip = step.tile * strips_per_tile_; strip < end; ++strip) {
      const std::int64_t line = strip % per_row * strip_length_;
      const auto offset = [&](std::size_t array) {
        return outer_.offset(strip / per_row, array) + (line * across_.strides[array]) +
               (from * along_.strides[array]);
      };
      scan_({input_.data + offset(0), output_.data + offset(1), along_, across_,
             std::min(block_length_, along_.extent - from),
             std::min(strip_length_, across_.extent - line), step.number == 0, totals});
    }
    return {};
  }

 private:
  const TensorView& input_;
  const TensorView& output_;
  void (*const scan_)(const Block&);
  Axis along_;
  // The innermost of the output's other axes.
  Axis across_;
  Nest outer_;
  std::int64_t strip_length_;
  std::int64_t block_length_;
  std::int64_t strips_;
  std::int64_t strips_per_tile_;
};

}  // namespace

std::unique_ptr<Job> make_scan_job(const Call& call) { return std::make_unique<ScanJob>(call); }

}  // namespace opchain::daemon
