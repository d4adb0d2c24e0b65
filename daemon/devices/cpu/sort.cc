// sort, argsort and searchsorted, on unsigned keys that are in the order of the values. A row is
// sorted within its own output.
#include <hwy/contrib/sort/vqsort.h>

#include <bit>
#include <numeric>
#include <ranges>

#include "core/ops/promotion.h"
#include "daemon/compiler/nest.h"
#include "daemon/devices/cpu/jobs.h"
#include "daemon/devices/cpu/sorting_network.h"
#include "daemon/devices/sort_keys.h"

namespace opchain::daemon {
namespace {

constexpr std::int64_t kSortCost = 32;
constexpr auto kTogether = static_cast<std::int64_t>(kNetworkColumns);

template <class Bits>
void sort_keys(const hwy::Sorter& sorter, std::span<Bits> keys) {
  // Highway asks the kernel for a seed on every call.
  constexpr std::size_t kFewKeys = 24;
  if (keys.size() <= kFewKeys) return std::sort(keys.begin(), keys.end());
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

// `keys` is rows of that length.
template <class Bits>
void sort_rows(const hwy::Sorter& sorter, std::span<Bits> keys, std::size_t length) {
  constexpr std::size_t kShortRow = 256;
  using Wide = std::conditional_t<sizeof(Bits) == 8, std::uint64_t, std::uint32_t>;
  const std::size_t size = kNetworkColumns * length;
  for (; length <= kShortRow && keys.size() >= size; keys = keys.subspan(size)) {
    alignas(kCacheLine) std::array<Wide, kNetworkColumns * kShortRow> table;
    const auto each = [&](auto move) {
      for (std::size_t i = 0; i < length; ++i) {
        for (std::size_t row = 0; row < kNetworkColumns; ++row) {
          move(keys[(row * length) + i], table[(i * kNetworkColumns) + row]);
        }
      }
    };
    each([](Bits key, Wide& cell) { cell = key; });
    sort_columns(std::span(table).first(size));
    each([](Bits& key, Wide cell) { key = static_cast<Bits>(cell); });
  }
  for (; !keys.empty(); keys = keys.subspan(length)) sort_keys(sorter, keys.first(length));
}

// Has each position borrow the bits above its `low_bits` for as much of its key as fits, so that
// sorting them as numbers is stable. Returns whether all of it did.
bool attach_keys(std::span<std::uint64_t> positions, int low_bits, const auto& key_at) {
  std::uint64_t least = 0;
  int dropped = 0;
  if (std::cmp_greater((8 * sizeof(key_at(0))) + low_bits, 64)) {
    const auto range = std::ranges::minmax(positions | std::views::transform(key_at));
    least = range.min;
    dropped = std::max(std::bit_width(range.max - least) + low_bits - 64, 0);
  }
  for (std::uint64_t& position : positions) {
    position |= (key_at(position) - least) >> dropped << low_bits;
  }
  return dropped == 0;
}

// Once they are sorted. Those that tie on a part of their keys are sorted again.
void detach_keys(const hwy::Sorter& sorter, std::span<std::uint64_t> positions, int low_bits,
                 bool whole, const auto& key_at) {
  const std::uint64_t mask = (std::uint64_t{1} << low_bits) - 1;
  if (whole) {
    for (std::uint64_t& position : positions) position &= mask;
    return;
  }
  for (std::size_t first = 0, end = 0; first < positions.size(); first = end) {
    const std::uint64_t key = positions[first] & ~mask;
    for (; end < positions.size() && (positions[end] & ~mask) == key; ++end) positions[end] &= mask;
    const std::span tied = positions.subspan(first, end - first);
    if (std::ranges::is_sorted(tied, {}, key_at)) continue;
    const bool fits = attach_keys(tied, low_bits, key_at);
    sort_keys(sorter, tied);
    detach_keys(sorter, tied, low_bits, fits, key_at);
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
    if (rows_per_tile_ > kTogether) rows_per_tile_ -= rows_per_tile_ % kTogether;
    for (std::size_t axis = 0; axis + 1 < input_.shape.size(); ++axis) {
      rows_.append({input_.shape[axis], {input_.strides[axis]}});
    }
    set_plan(ceil_div(rows_.size(), rows_per_tile_), 1, total_work(input_.size(), kSortCost));
  }

  Status run(const Step& step) override {
    const std::int64_t first = step.tile * rows_per_tile_;
    const std::int64_t count = std::min(rows_per_tile_, rows_.size() - first);
    finds_positions_ ? sort_positions(first, count) : sort_values(first, count);
    return {};
  }

 private:
  // A row's elements, by position.
  auto row_at(std::int64_t row) const {
    return [in = reinterpret_cast<const Bits*>(input_.data) + rows_.offset(row, 0),
            stride = input_.strides.back()](std::int64_t i) { return in[i * stride]; };
  }

  void sort_values(std::int64_t first, std::int64_t count) const {
    const Keys<Bits> keys = keys_;
    const std::int64_t length = length_;
    const std::span out(reinterpret_cast<Bits*>(output_) + (first * length), count * length);
    for (std::int64_t row = 0; row < count; ++row) {
      const auto in = row_at(first + row);
      for (std::int64_t i = 0; i < length; ++i) out[(row * length) + i] = keys.encode(in(i));
    }
    sort_rows(hwy::Sorter(), out, length);
    for (Bits& key : out) key = keys.decode(key);
  }

  void sort_positions(std::int64_t first, std::int64_t count) const {
    const std::span out(reinterpret_cast<std::uint64_t*>(output_) + (first * length_),
                        count * length_);
    const int low_bits = std::bit_width(static_cast<std::uint64_t>(length_ - 1));
    const auto keys_of = [&](std::int64_t row) {
      return [keys = keys_, in = row_at(first + row)](std::int64_t i) { return keys.rank(in(i)); };
    };
    bool whole = true;
    for (std::int64_t row = 0; row < count; ++row) {
      const std::span positions = out.subspan(row * length_, length_);
      std::iota(positions.begin(), positions.end(), 0);
      whole &= attach_keys(positions, low_bits, keys_of(row));
    }
    const hwy::Sorter sorter;
    sort_rows(sorter, out, length_);
    for (std::int64_t row = 0; row < count; ++row) {
      detach_keys(sorter, out.subspan(row * length_, length_), low_bits, whole, keys_of(row));
    }
  }

  const TensorView& input_;
  std::byte* const output_;
  const Keys<Bits> keys_;
  const bool finds_positions_;
  const std::int64_t length_;
  std::int64_t rows_per_tile_;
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
