#include "daemon/devices/cpu/sorting_network.h"

#include <algorithm>
#include <bit>

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "daemon/devices/cpu/sorting_network.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace opchain::daemon::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Batcher's merge exchange, with the names of Knuth's Algorithm 5.2.2M. They count keys, not rows.
template <class Key>
void merge_exchange(Key* table, std::size_t size) {
  const hn::CappedTag<Key, kNetworkColumns> tag;
  const std::size_t top = std::bit_ceil(size) / 2;
  for (std::size_t p = top; p >= kNetworkColumns; p /= 2) {
    for (std::size_t q = top, r = 0, d = p; d != 0; d = q - p, q /= 2, r = p) {
      for (std::size_t start = r; start + d < size; start += 2 * p) {
        const std::size_t end = std::min(start + p, size - d);
        for (std::size_t i = start; i < end; i += hn::Lanes(tag)) {
          const auto a = hn::LoadU(tag, table + i);
          const auto b = hn::LoadU(tag, table + i + d);
          hn::StoreU(hn::Min(a, b), tag, table + i);
          hn::StoreU(hn::Max(a, b), tag, table + i + d);
        }
      }
    }
  }
}

void sort_words(std::span<std::uint32_t> table) { merge_exchange(table.data(), table.size()); }
void sort_pairs(std::span<std::uint64_t> table) { merge_exchange(table.data(), table.size()); }

}  // namespace
}  // namespace opchain::daemon::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opchain::daemon {

HWY_EXPORT(sort_words);
HWY_EXPORT(sort_pairs);

void sort_columns(std::span<std::uint32_t> table) { HWY_DYNAMIC_DISPATCH(sort_words)(table); }
void sort_columns(std::span<std::uint64_t> table) { HWY_DYNAMIC_DISPATCH(sort_pairs)(table); }

}  // namespace opchain::daemon
#endif
