#include "daemon/collective/fold.h"

#include <catch2/catch.hpp>
#include <cmath>
#include <random>

using namespace opchain;
using namespace opchain::daemon;

TEMPLATE_TEST_CASE("a sum or a product of any 16-bit float is the exact one, rounded once", "",
                   Float16, BFloat16) {
  const Reduction reduction = GENERATE(Reduction::kSum, Reduction::kProduct);
  constexpr std::size_t kCount = std::size_t{8} << 16;
  std::vector<TestType> a(kCount), b(kCount), out(kCount);
  std::mt19937 random(1);
  for (std::size_t n = 0; n < kCount; ++n) {
    a[n].bits = static_cast<std::uint16_t>(n);
    // Neighbours make ties and cancellations.
    b[n].bits = static_cast<std::uint16_t>(n < kCount / 2 ? random() : n ^ (random() & 0x8c03));
  }
  const Term terms[] = {{reinterpret_cast<const std::byte*>(a.data()), 0},
                        {reinterpret_cast<const std::byte*>(b.data()), 0}};
  fold_terms({dtype_of<TestType>(), reduction}, terms, reinterpret_cast<std::byte*>(out.data()),
             2 * kCount);

  std::size_t wrong = 0;
  for (std::size_t n = 0; n < kCount; ++n) {
    const double x = static_cast<float>(a[n]), y = static_cast<float>(b[n]);
    const double exact = reduction == Reduction::kSum ? x + y : x * y;
    wrong += std::isnan(exact) ? !std::isnan(static_cast<float>(out[n]))
                               : out[n].bits != TestType(exact).bits;
  }
  CHECK(wrong == 0);
}
