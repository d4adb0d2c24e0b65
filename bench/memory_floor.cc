// The floor of decoding a token, which is to read every weight once, on two threads.
#include <thread>

#include "bench/payload.h"

namespace opchain::bench {
namespace {

// Of GPT-2 small, without its table of positions.
constexpr std::int64_t kWeightBytes = 123'653'376 * sizeof(float);

// In four streams, which is a third faster than in one.
[[gnu::target_clones("avx2", "default")]] void read_words(const std::int64_t* words,
                                                          std::int64_t count) {
  const std::int64_t apart = count / 4;
  std::int64_t sum = 0;
  for (std::int64_t n = 0; n < apart; ++n) {
    sum += words[n] + words[apart + n] + words[(2 * apart) + n] + words[(3 * apart) + n];
  }
  require(sum == 2 * apart * ((4 * apart) - 1), "reading memory");
}

}  // namespace

Samples gpt2_floor() {
  const Payload halves[2];
  std::vector<double> samples = time_bursts([&](int tokens) {
    const auto read = [tokens](const Payload& half) {
      for (int n = 0; n < tokens; ++n)
        read_words(half.data(), kWeightBytes / 2 / sizeof(std::int64_t));
    };
    const std::jthread other([&] { read(halves[0]); });
    read(halves[1]);
  });
  for (double& sample : samples) sample = 1e6 / sample;
  return {{"floor", samples}};
}

}  // namespace opchain::bench
