// sort, argsort and searchsorted, on unsigned keys that are in the order of the values. A row is
// sorted within its own output, by Highway's vectorised quicksort.
#include <hwy/contrib/sort/vqsort.h>

#include <bit>
#include <numeric>

#include "core/ops/promotion.h"
#include "daemon/compiler/nest.h"
#include "daemon/devices/cpu/jobs.h"
#include "daemon/devices/sort_keys.h"

namespace opchain::daemon {
namespace {

constexpr std::int64_t kSortCost = 32;

// Highway asks the kernel for a seed on every call, which takes longer than so many keys do.
constexpr std::size_t kFewKeys = 24;

// Counts how many go before each. No branch depends on a key.
template <class Bits>
void sort_few(std::span<Bits> keys) {
  std::array<Bits, kFewKeys> given;
  std::array<std::uint8_t, kFewKeys> places = {};
  for (std::size_t i = 0; i < keys.size(); ++i) {
    given[i] = keys[i];
    std::uint8_t place = 0;
    for (std::size_t j = 0; j < i; ++j) {
      const bool swapped = keys[i] < given[j];
      places[j] += swapped;
      place += !swapped;
    }
    places[i] = place;
  }
  for (std::size_t i = 0; i < keys.size(); ++i) keys[places[i]] = given[i];
}

template <class Bits>
void sort_keys(const hwy::Sorter& sorter, std::span<Bits> keys) {
  if (keys.size() <= kFewKeys) return sort_few(keys);
  if constexpr (sizeof(Bits) > 1) {
    sorter(keys.data(), keys.size(), hwy::SortAscending());
  } else {
    std::array<std::size_t, 256> counts = {};
    for (const Bits key : keys) ++counts[key];
    auto next = keys.begin();
    for (std::size_t key = 0; key < counts.size(); ++key)
      next = std::fill_n(next, counts[key], key);
  }
}

// Sorts rising positions by their keys, stably. Each position borrows its unused high bits for as
// much of its key as fits, and those that tie on that much are sorted again.
void sort_positions(const hwy::Sorter& sorter, std::span<std::uint64_t> positions,
                    const auto& key_at) {
  const int low_bits = std::bit_width(positions.back());
  std::uint64_t least = UINT64_MAX;
  std::uint64_t most = 0;
  for (const std::uint64_t position : positions) {
    const std::uint64_t key = key_at(position);
    least = std::min(least, key);
    most = std::max(most, key);
  }
  if (least == most) return;
  const int dropped = std::max(static_cast<int>(std::bit_width(most - least)) + low_bits - 64, 0);
  for (std::uint64_t& position : positions) {
    position |= (key_at(position) - least) >> dropped << low_bits;
  }
  sort_keys(sorter, positions);

  const std::uint64_t mask = (std::uint64_t{1} << low_bits) - 1;
  if (dropped == 0) {
    for (std::uint64_t& position : positions) position &= mask;
    return;
  }
  for (std::size_t first = 0, end = 0; first < positions.size(); first = end) {
    const std::uint64_t key = positions[first] & ~mask;
    for (; end < positions.size() && (positions[end] & ~mask) == key; ++end) positions[end] &= mask;
    if (end - first > 1) sort_positions(sorter, positions.subspan(first, end - first), key_at);
  }
}

template <class Bits>
class SortJob final : public Job {
 public:
  explicit SortJob(const Call& call)
      : input_(*call.inputs[0]),
        output_(call.output.data),
        keys_(input_.dtype, call.attributes.descending),
        finds_positions_(call.op.name == "argsort"),
        length_(input_.shape.back()),
        rows_per_tile_(ceil_div(kStepWork / kSortCost, length_)) {
    for (std::size_t axis = 0; axis + 1 < input_.shape.size(); ++axis) {
      rows_.append({input_.shape[axis], {input_.strides[axis]}});
    }
    set_plan(ceil_div(rows_.size(), rows_per_tile_), 1, total_work(input_.size(), kSortCost));
  }

  Status run(const Step& step) override {
    const hwy::Sorter sorter;
    const Keys<Bits> keys = keys_;
    const std::int64_t stride = input_.strides.back();
    const std::int64_t end = std::min(rows_.size(), (step.tile + 1) * rows_per_tile_);
    for (std::int64_t row = step.tile * rows_per_tile_; row < end; ++row) {
      const Bits* const in = reinterpret_cast<const Bits*>(input_.data) + rows_.offset(row, 0);
      if (finds_positions_) {
        const std::span out(reinterpret_cast<std::uint64_t*>(output_) + (row * length_), length_);
        std::iota(out.begin(), out.end(), 0);
        sort_positions(sorter, out, [=](std::int64_t i) { return keys.rank(in[i * stride]); });
      } else {
        const std::span out(reinterpret_cast<Bits*>(output_) + (row * length_), length_);
        for (std::int64_t i = 0; i < std::ssize(out); ++i) out[i] = keys.encode(in[i * stride]);
        sort_keys(sorter, out);
        for (Bits& key : out) key = keys.decode(key);
      }
    }
    return {};
  }

 private:
  const TensorView& input_;
  std::byte* const output_;
  const Keys<Bits> keys_;
  const bool finds_positions_;
  const std::int64_t length_;
  const std::int64_t rows_per_tile_;
  Nest rows_;  // In elements.
};

template <class Bits>
class SearchJob final : public Job {
 public:
  explicit SearchJob(const Call& call)
      : sorted_(*call.inputs[0]),
        values_(*call.inputs[1]),
        output_(reinterpret_cast<std::int64_t*>(call.output.data)),
        keys_(sorted_.dtype, false),
        right_(call.attributes.right) {
    set_plan(ceil_div(values_.size(), kPerTile), 1,
             total_work(values_.size(), kStepWork / kPerTile));
  }

  // A batch of searches takes each halving together, so that their cache misses overlap.
  Status run(const Step& step) override {
    const Bits* const sorted = reinterpret_cast<const Bits*>(sorted_.data);
    const std::int64_t stride = sorted_.strides[0];
    const Keys<Bits> keys = keys_;
    const bool right = right_;
    const std::int64_t end = std::min(values_.size(), (step.tile + 1) * kPerTile);
    for (std::int64_t first = step.tile * kPerTile; first < end; first += kBatch) {
      const std::int64_t count = std::min(kBatch, end - first);
      std::array<Bits, kBatch> wanted;
      std::array<std::int64_t, kBatch> found = {};
      copy_elements(values_, first, count, reinterpret_cast<std::byte*>(wanted.data()));
      for (std::int64_t i = 0; i < count; ++i) wanted[i] = keys.rank(wanted[i]);
      for (std::int64_t left = sorted_.shape[0]; left > 0; left /= 2) {
        const std::int64_t half = left - (left / 2);
        for (std::int64_t i = 0; i < count; ++i) {
          const Bits key = keys.rank(sorted[(found[i] + half - 1) * stride]);
          found[i] += half * ((key < wanted[i]) | (right & (key == wanted[i])));
        }
      }
      std::copy_n(found.begin(), count, output_ + first);
    }
    return {};
  }

 private:
  static constexpr std::int64_t kBatch = 128;
  static constexpr std::int64_t kPerTile = 2048;

  const TensorView& sorted_;
  const TensorView& values_;
  std::int64_t* const output_;
  const Keys<Bits> keys_;
  const bool right_;
};

template <template <class> class ByWidth>
std::unique_ptr<Job> make_job(const Call& call) {
  const std::size_t item = item_size(call.inputs[0]->dtype);
  if (item == 1) return std::make_unique<ByWidth<std::uint8_t>>(call);
  if (item == 2) return std::make_unique<ByWidth<std::uint16_t>>(call);
  if (item == 4) return std::make_unique<ByWidth<std::uint32_t>>(call);
  return std::make_unique<ByWidth<std::uint64_t>>(call);
}

}  // namespace

std::unique_ptr<Job> make_sort_job(const Call& call) { return make_job<SortJob>(call); }
std::unique_ptr<Job> make_search_job(const Call& call) { return make_job<SearchJob>(call); }

}  // namespace opchain::daemon
