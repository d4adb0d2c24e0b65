// A set of addresses, as maximal ranges that can be found by place or by size.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <span>

namespace opchain::daemon {

class RangeSet {
 public:
  using Range = std::span<std::byte>;

  // None of the range is in the set yet.
  void insert(Range range);
  // Any of the range may be in the set.
  void erase(Range range);

  // These are empty if there is no such range.
  Range smallest_of_at_least(std::size_t bytes) const;
  Range largest() const;
  Range containing(std::byte* address) const;

  std::size_t bytes() const { return bytes_; }

 private:
  using ByAddress = std::map<std::byte*, std::size_t>;

  void add(std::byte* begin, std::byte* end);
  ByAddress::iterator remove(ByAddress::iterator range);

  ByAddress by_address_;
  std::set<std::pair<std::size_t, std::byte*>> by_size_;
  std::size_t bytes_ = 0;
};

}  // namespace opchain::daemon
