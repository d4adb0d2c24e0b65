// Ops without inputs. They need no generated code, so a program's first tensors never wait for it.
#include <algorithm>
#include <cstring>
#include <functional>

#include "core/dispatch.h"
#include "core/ops/promotion.h"
#include "daemon/compiler/nest.h"
#include "daemon/devices/cpu/jobs.h"
#include "daemon/devices/primitives.h"

namespace opchain::daemon {
namespace {

// The work per element of computing a value and converting it.
constexpr std::int64_t kSequenceCost = 8;
constexpr std::int64_t kHalfSequenceCost = 128;

class CreationJob final : public Job {
 public:
  // Writes `count` elements to `out`, which is at row-major position `first`.
  using Writer = std::function<void(std::byte* out, std::int64_t first, std::int64_t count)>;

  CreationJob(const TensorView& output, std::int64_t cost, Writer write)
      : data_(output.data),
        item_(item_bytes(output.dtype)),
        size_(output.size()),
        per_tile_(kStepWork / cost),
        write_(std::move(write)) {
    set_plan(ceil_div(size_, per_tile_), 1, total_work(size_, cost));
  }

  Status run(const Step& step) override {
    const std::int64_t first = step.tile * per_tile_;
    write_(data_ + (first * item_), first, std::min(per_tile_, size_ - first));
    return {};
  }

 private:
  std::byte* data_;
  std::int64_t item_;
  std::int64_t size_;
  std::int64_t per_tile_;
  Writer write_;
};

std::unique_ptr<Job> make_sequence_job(const TensorView& output, auto value_at) {
  const DType dtype = output.dtype;
  const auto write = [dtype, value_at](std::byte* out, std::int64_t first, std::int64_t count) {
    dispatch(dtype, [&]<class T>(std::type_identity<T>) {
      T* items = reinterpret_cast<T*>(out);
      for (std::int64_t i = 0; i < count; ++i) items[i] = convert<T>(value_at(first + i));
    });
  };
  return std::make_unique<CreationJob>(output, is_half(dtype) ? kHalfSequenceCost : kSequenceCost,
                                       write);
}

std::unique_ptr<Job> make_arange_job(const Call& call) {
  if (!counts_in_integers(call)) return make_sequence_job(call.output, Progression::of(call));
  const auto start = convert<std::uint64_t>(call.attributes.scalars[0]);
  const auto step = convert<std::uint64_t>(call.attributes.scalars[2]);
  return make_sequence_job(call.output, [=](std::uint64_t i) { return start + (i * step); });
}

std::unique_ptr<Job> make_eye_job(const Call& call) {
  const DType dtype = call.output.dtype;
  const std::int64_t columns = call.output.shape[1];
  const std::int64_t diagonal = diagonal_of(call);
  const auto write = [=](std::byte* out, std::int64_t first, std::int64_t count) {
    std::memset(out, 0, count * item_bytes(dtype));
    const std::int64_t end = std::min(ceil_div(first + count, columns), columns - diagonal);
    for (std::int64_t row = std::max(first / columns, -diagonal); row < end; ++row) {
      const std::int64_t at = (row * columns) + row + diagonal - first;
      if (at >= 0 && at < count) store_scalar(1, dtype, out + (at * item_bytes(dtype)));
    }
  };
  return std::make_unique<CreationJob>(call.output, 1, write);
}

}  // namespace

void fill(std::byte* data, DType dtype, std::int64_t count, const Scalar& value) {
  dispatch(dtype, [&]<class T>(std::type_identity<T>) {
    T item;
    store_scalar(value, dtype, reinterpret_cast<std::byte*>(&item));
    std::fill_n(reinterpret_cast<T*>(data), count, item);
  });
}

std::unique_ptr<Job> make_fill_job(const TensorView& output, const Scalar& value) {
  const auto write = [dtype = output.dtype, value](std::byte* out, std::int64_t,
                                                   std::int64_t count) {
    fill(out, dtype, count, value);
  };
  return std::make_unique<CreationJob>(output, 1, write);
}

std::unique_ptr<Job> make_creation_job(const Call& call) {
  if (call.op.name == "full") return make_fill_job(call.output, call.attributes.scalars[0]);
  if (call.op.name == "arange") return make_arange_job(call);
  if (call.op.name == "linspace") return make_sequence_job(call.output, Progression::of(call));
  check_invariant(call.op.name == "eye", "the CPU device has every creation op");
  return make_eye_job(call);
}

}  // namespace opchain::daemon
