// Seeded choices that are the same with every standard library.
#pragma once

#include <cstdint>
#include <random>

namespace opchain::testing::fault {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : bits_(seed) {}

  std::uint64_t bits() { return bits_(); }
  std::size_t below(std::size_t bound) { return bits_() % bound; }
  std::size_t between(std::size_t least, std::size_t most) {
    return least + below(most - least + 1);
  }
  bool one_in(std::size_t chances) { return below(chances) == 0; }

  template <class Range>
  auto& pick(Range& range) {
    return range[below(std::size(range))];
  }

 private:
  std::mt19937_64 bits_;
};

}  // namespace opchain::testing::fault
