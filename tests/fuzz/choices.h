// A fuzzer's bytes, read as a series of decisions. So any input makes a well-formed message, and a
// small change to it makes a similar one.
#pragma once

#include <opchain/scalar.h>

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/tensor_view.h"

namespace opchain::fuzz {

// Past the input's end every decision is the first, which is the plainest.
class Choices {
 public:
  explicit Choices(std::string_view input) : rest_(input) {}

  bool exhausted() const { return rest_.empty(); }
  // Up to so many bytes as they are.
  std::string_view bytes(std::size_t most);
  std::string_view rest() { return std::exchange(rest_, {}); }

  // 0 if `bound` is.
  std::uint64_t below(std::uint64_t bound);
  bool one_in(std::uint64_t odds) { return below(odds) == odds - 1; }
  bool flip() { return one_in(2); }
  template <class T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[below(options.size())];
  }
  template <class Range>
  auto& among(Range& options) {
    return options[below(std::size(options))];
  }

  // Next to a power of two of either sign, where arithmetic overflows and limits lie.
  std::int64_t edge();
  // From `least` to `most`, but now and then an edge().
  std::int64_t around(std::int64_t least, std::int64_t most);

  DType dtype();
  Dims shape();
  TensorSpec spec() { return {dtype(), shape()}; }
  Scalar scalar();
  // Usually one that suits the shape.
  Index index(const Dims& shape);

 private:
  std::string_view rest_;
};

// The same for the same seed, everywhere.
std::string noise(std::size_t bytes, std::uint64_t seed);
// Seeds for a target that reads all its input as Choices.
std::vector<std::string> noisy_seeds(std::size_t count, std::size_t bytes);

}  // namespace opchain::fuzz
