// The 256 MiB that every transfer moves, as in transfers.py.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <numeric>
#include <span>

#include "bench/measure.h"

namespace opchain::bench {

constexpr std::int64_t kPayloadBytes = 256 * kMiB;
constexpr std::int64_t kPayloadWords = kPayloadBytes / sizeof(std::int64_t);

// Counts up from 0. It asks for huge pages, as NumPy does for its arrays.
class Payload {
 public:
  Payload() : words_(static_cast<std::int64_t*>(std::aligned_alloc(2 * kMiB, kPayloadBytes))) {
    require(words_ != nullptr, "no memory");
    ::madvise(data(), kPayloadBytes, MADV_HUGEPAGE);
    std::iota(data(), data() + kPayloadWords, 0);
  }

  std::int64_t* data() const { return words_.get(); }
  std::span<std::int64_t> words() const { return {data(), kPayloadWords}; }
  void clear() const { std::ranges::fill(words(), 0); }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  std::unique_ptr<std::int64_t, Free> words_;
};

// How every contender reads a download, which also checks it.
inline void read_payload(const void* data) {
  const auto* words = static_cast<const std::int64_t*>(data);
  require(std::reduce(words, words + kPayloadWords) == kPayloadWords * (kPayloadWords - 1) / 2,
          "a transfer");
}

// GB/s of `move()` after a warm-up. `prepare()` runs before each, and isn't timed.
template <class Prepare, class Move>
std::vector<double> time_transfer(Prepare prepare, Move move) {
  std::vector<double> samples;
  for (int repeat = 0; repeat < 6; ++repeat) {
    prepare();
    const double time = seconds(move);
    if (repeat >= 2) samples.push_back(kPayloadBytes / time / 1e9);
  }
  return samples;
}

}  // namespace opchain::bench
