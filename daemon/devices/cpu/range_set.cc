#include "daemon/devices/cpu/range_set.h"

namespace opchain::daemon {
namespace {

std::byte* end_of(const std::pair<std::byte* const, std::size_t>& range) {
  return range.first + range.second;
}

}  // namespace

void RangeSet::add(std::byte* begin, std::byte* end) {
  if (begin >= end) return;
  by_address_.emplace(begin, end - begin);
  by_size_.emplace(end - begin, begin);
  bytes_ += end - begin;
}

RangeSet::ByAddress::iterator RangeSet::remove(ByAddress::iterator range) {
  by_size_.erase({range->second, range->first});
  bytes_ -= range->second;
  return by_address_.erase(range);
}

void RangeSet::insert(Range range) {
  std::byte* begin = range.data();
  std::byte* end = begin + range.size();
  auto next = by_address_.lower_bound(begin);
  if (next != by_address_.end() && next->first == end) {
    end = end_of(*next);
    next = remove(next);
  }
  if (next != by_address_.begin() && end_of(*std::prev(next)) == begin) {
    begin = (--next)->first;
    remove(next);
  }
  add(begin, end);
}

void RangeSet::erase(Range range) {
  std::byte* begin = range.data();
  std::byte* end = begin + range.size();
  auto next = by_address_.lower_bound(begin);
  if (next != by_address_.begin() && end_of(*std::prev(next)) > begin) --next;
  while (next != by_address_.end() && next->first < end) {
    const auto overlapping = *next;
    next = remove(next);
    add(overlapping.first, begin);
    add(end, end_of(overlapping));
  }
}

RangeSet::Range RangeSet::smallest_of_at_least(std::size_t bytes) const {
  const auto found = by_size_.lower_bound({bytes, nullptr});
  return found == by_size_.end() ? Range() : Range(found->second, found->first);
}

RangeSet::Range RangeSet::largest() const {
  return by_size_.empty() ? Range() : Range(by_size_.rbegin()->second, by_size_.rbegin()->first);
}

RangeSet::Range RangeSet::containing(std::byte* address) const {
  auto found = by_address_.upper_bound(address);
  if (found == by_address_.begin()) return {};
  if (end_of(*--found) <= address) return {};
  return {found->first, found->second};
}

}  // namespace opchain::daemon
