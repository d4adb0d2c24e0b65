// positions: each row-major position of the input, as often as the element there says.
#include <cstring>
#include <utility>

#include "core/dispatch.h"
#include "daemon/devices/cpu/jobs.h"
#include "daemon/devices/primitives.h"

namespace opchain::daemon {
namespace {

constexpr std::int64_t kCountCost = 4;
constexpr std::int64_t kStepCounts = kStepWork / kCountCost;

class PositionsJob final : public Job {
 public:
  explicit PositionsJob(const Call& call)
      : counts_(*call.inputs[0]),
        unwritten_(reinterpret_cast<std::int64_t*>(call.output.data), call.output.size()) {
    set_plan(1, std::max<std::int64_t>(ceil_div(counts_.size(), kStepCounts), 1),
             total_work(counts_.size() + call.output.size(), kCountCost));
  }

  Status run(const Step& step) override {
    const std::int64_t first = step.number * kStepCounts;
    const std::int64_t size = std::min(kStepCounts, counts_.size() - first);
    std::byte* const counts = step.scratch.reserve(size * item_size(counts_.dtype));
    copy_elements(counts_, first, size, counts);
    return dispatch(counts_.dtype, [&]<class T>(std::type_identity<T>) {
      if constexpr (std::same_as<T, bool>) {
        write_set(first, {counts, static_cast<std::size_t>(size)});
      } else if constexpr (std::integral<T>) {
        return write_repeated(first, std::span(reinterpret_cast<const T*>(counts), size));
      }
      return Status();
    });
  }

 private:
  // It writes every position and keeps only some, since a branch on a random mask is a guess.
  void write_set(std::int64_t position, std::span<const std::byte> mask) {
    const std::size_t room = unwritten_.size();
    std::size_t written = 0;
    for (std::size_t i = 0; i < mask.size() && written < room; ++i) {
      unwritten_[written] = position++;
      written += std::to_integer<std::size_t>(mask[i]);
    }
    unwritten_ = unwritten_.subspan(written);
  }

  template <class T>
  Status write_repeated(std::int64_t position, std::span<const T> counts) {
    for (const T count : counts) {
      // The output has room for the counts' sum, unless that went wrong.
      if (std::cmp_less(count, 0) || std::cmp_greater(count, unwritten_.size())) {
        return bad_counts();
      }
      std::fill_n(unwritten_.begin(), count, position++);
      unwritten_ = unwritten_.subspan(count);
    }
    return {};
  }

  const TensorView& counts_;
  std::span<std::int64_t> unwritten_;
};

}  // namespace

std::unique_ptr<Job> make_positions_job(const Call& call) {
  return std::make_unique<PositionsJob>(call);
}

}  // namespace opchain::daemon
