#include "daemon/devices/cpu/thin_product.h"

#include <algorithm>

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "daemon/devices/cpu/thin_product.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace opchain::daemon::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A matrix is read in so many streams, each through a quarter of it. From memory that is a third
// faster than one stream, or than neighbouring rows, which is how the libraries read it.
constexpr std::int64_t kStreams = 4;

template <class V>
HWY_INLINE V multiply_add(V a, V b, V sum) {
  if constexpr (std::floating_point<hn::TFromV<V>>) {
    return hn::MulAdd(a, b, sum);
  } else {
    return hn::Add(hn::Mul(a, b), sum);
  }
}

// out += x[0] * first + x[apart] * (first + apart * stride) + ...
template <std::int64_t kRows, class T>
void add_rows(const T* x, const T* first, std::int64_t apart, std::int64_t stride,
              std::int64_t length, T* HWY_RESTRICT out) {
  const auto add = [&](auto tag, std::int64_t at) HWY_ATTR {
    const auto lanes = static_cast<std::int64_t>(hn::Lanes(tag));
    hn::Vec<decltype(tag)> factors[kRows];
    for (std::int64_t row = 0; row < kRows; ++row) factors[row] = hn::Set(tag, x[row * apart]);
#pragma GCC unroll 2
    for (; at + lanes <= length; at += lanes) {
      auto sum = hn::LoadU(tag, out + at);
#pragma GCC unroll 4
      for (std::int64_t row = 0; row < kRows; ++row) {
        sum = multiply_add(factors[row], hn::LoadU(tag, first + (row * apart * stride) + at), sum);
      }
      hn::StoreU(sum, tag, out + at);
    }
    return at;
  };
  add(hn::CappedTag<T, 1>(), add(hn::ScalableTag<T>(), 0));
}

// out[0] += x . first, out[apart] += x . (first + apart * stride), ...
template <std::int64_t kRows, class T>
void dot_rows(const T* x, const T* first, std::int64_t apart, std::int64_t stride,
              std::int64_t length, T* HWY_RESTRICT out) {
  // With one row, its stretches stand in for the others, so that sums don't wait for each other.
  constexpr std::int64_t kStretches = kStreams / kRows;
  const hn::ScalableTag<T> tag;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(tag));
  hn::Vec<decltype(tag)> sums[kStreams];
  for (auto& sum : sums) sum = hn::Zero(tag);
  const std::int64_t stretch = length / kStretches / lanes * lanes;
  for (std::int64_t at = 0; at < stretch; at += lanes) {
#pragma GCC unroll 4
    for (std::int64_t n = 0; n < kStreams; ++n) {
      const std::int64_t from = at + (n / kRows * stretch);
      sums[n] = multiply_add(hn::LoadU(tag, x + from),
                             hn::LoadU(tag, first + (n % kRows * apart * stride) + from), sums[n]);
    }
  }
#pragma GCC unroll 4
  for (std::int64_t row = 0; row < kRows; ++row) {
    for (std::int64_t n = row + kRows; n < kStreams; n += kRows)
      sums[row] = hn::Add(sums[row], sums[n]);
    T sum = hn::GetLane(hn::SumOfLanes(tag, sums[row]));
    for (std::int64_t at = kStretches * stretch; at < length; ++at) {
      sum += x[at] * first[(row * apart * stride) + at];
    }
    out[row * apart] += sum;
  }
}

// out += x * matrix, for rows that don't fill a vector. Its other lanes read on into later rows and
// are dropped, so it leaves the last few rows, and returns the first of those.
template <class T>
std::int64_t add_short_rows(const T* x, const T* matrix, std::int64_t rows, std::int64_t stride,
                            std::int64_t length, T* HWY_RESTRICT out) {
  const hn::ScalableTag<T> tag;
  constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(tag));
  if (length >= kLanes) return 0;
  hn::Vec<decltype(tag)> sums[kStreams];
  for (auto& sum : sums) sum = hn::Zero(tag);
  std::int64_t row = 0;
  for (; row + kStreams + kLanes <= rows; row += kStreams) {
#pragma GCC unroll 4
    for (std::int64_t n = 0; n < kStreams; ++n) {
      sums[n] = multiply_add(hn::Set(tag, x[row + n]),
                             hn::LoadU(tag, matrix + ((row + n) * stride)), sums[n]);
    }
  }
  T totals[kLanes];
  hn::StoreU(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])), tag, totals);
  for (std::int64_t at = 0; at < length; ++at) out[at] += totals[at];
  return row;
}

// The right side is read once. Each row of the left meets a few of its rows while they are cached.
template <class T>
void multiply_rows(const Product& product) {
  const auto [dtype, m, n, k, a, b, c, accumulate] = product;
  const auto* const matrix = reinterpret_cast<const T*>(b.data);
  const auto x = [&](std::int64_t i) {
    return reinterpret_cast<const T*>(a.data) + (i * a.stride);
  };
  const auto out = [&](std::int64_t i) { return reinterpret_cast<T*>(c.data) + (i * c.stride); };
  std::int64_t start = 0;
  for (std::int64_t i = 0; i < m; ++i) {
    if (!accumulate) std::fill_n(out(i), n, T{0});
    if (!b.transposed) start = add_short_rows(x(i), matrix, k, b.stride, n, out(i));
  }

  const std::int64_t end = b.transposed ? n : k;
  const std::int64_t apart = (end - start) / kStreams;
  const auto take = [&]<std::int64_t kRows>(std::int64_t row) HWY_ATTR {
    const T* const first = matrix + (row * b.stride);
    for (std::int64_t i = 0; i < m; ++i) {
      if (b.transposed) {
        dot_rows<kRows>(x(i), first, apart, b.stride, k, out(i) + row);
      } else {
        add_rows<kRows>(x(i) + row, first, apart, b.stride, n, out(i));
      }
    }
  };
  for (std::int64_t row = 0; row < apart; ++row) take.template operator()<kStreams>(start + row);
  for (std::int64_t row = start + (kStreams * apart); row < end; ++row) {
    take.template operator()<1>(row);
  }
}

// kRows by two vectors of the output, summed in registers and written once. `strip` has the right
// side's columns for it, and only `width` of them are wanted.
template <std::int64_t kRows, class T>
HWY_INLINE void multiply_block(const Product& product, const T* left, const T* strip,
                               std::int64_t width, T* out) {
  const hn::ScalableTag<T> tag;
  constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(tag));
  const std::int64_t down = product.a.transposed ? 1 : product.a.stride;
  const std::int64_t across = product.a.transposed ? product.a.stride : 1;
  hn::Vec<decltype(tag)> sums[2 * kRows];
#pragma GCC unroll 6
  for (std::int64_t row = 0; row < kRows; ++row) {
    sums[2 * row] = sums[(2 * row) + 1] = hn::Zero(tag);
    // Takes the lines of the block below from whichever core has read them, such as another rank's.
    asm volatile("prefetchw (%0,%1)" ::"r"(out), "r"((row + kRows) * product.c.stride * sizeof(T)));
  }
#pragma GCC unroll 2
  for (std::int64_t p = product.k; p > 0; --p, left += across, strip += 2 * kLanes) {
    const auto low = hn::Load(tag, strip);
    const auto high = hn::Load(tag, strip + kLanes);
#pragma GCC unroll 6
    for (std::int64_t row = 0; row < kRows; ++row) {
      const auto factor = hn::Set(tag, left[row * down]);
      sums[2 * row] = multiply_add(factor, low, sums[2 * row]);
      sums[(2 * row) + 1] = multiply_add(factor, high, sums[(2 * row) + 1]);
    }
  }
#pragma GCC unroll 6
  for (std::int64_t row = 0; row < kRows; ++row) {
    T edge[2 * kLanes];
    T* const line = out + (row * product.c.stride);
    const bool whole = width == 2 * kLanes;
    if (whole && product.accumulate) {
      sums[2 * row] = hn::Add(sums[2 * row], hn::LoadU(tag, line));
      sums[(2 * row) + 1] = hn::Add(sums[(2 * row) + 1], hn::LoadU(tag, line + kLanes));
    }
    hn::StoreU(sums[2 * row], tag, whole ? line : edge);
    hn::StoreU(sums[(2 * row) + 1], tag, (whole ? line : edge) + kLanes);
    for (std::int64_t at = 0; !whole && at < width; ++at) {
      line[at] = product.accumulate ? line[at] + edge[at] : edge[at];
    }
  }
}

// Copies so many of the right side's columns into strips, each of which has all its rows together.
template <std::int64_t kStrip, class T>
void pack(const Product& product, std::int64_t first, std::int64_t columns, T* panel) {
  const auto [dtype, m, n, k, a, b, c, accumulate] = product;
  const std::int64_t across = b.transposed ? b.stride : 1;
  for (std::int64_t p = 0; p < k; ++p) {
    const T* const line =
        reinterpret_cast<const T*>(b.data) + (p * (b.transposed ? 1 : b.stride)) + (first * across);
    for (std::int64_t at = 0; at < columns; at += kStrip) {
      T* const target = panel + (at * k) + (p * kStrip);
      if (across == 1 && at + kStrip <= columns) {
        hwy::CopyBytes<kStrip * sizeof(T)>(line + at, target);
        continue;
      }
      for (std::int64_t j = 0; j < kStrip; ++j) {
        target[j] = at + j < columns ? line[(at + j) * across] : 0;
      }
    }
  }
}

template <class T>
void multiply_short(const Product& product) {
  constexpr auto kStrip = static_cast<std::int64_t>(2 * hn::MaxLanes(hn::ScalableTag<T>()));
  // A panel stays in the second cache while every row goes by.
  constexpr std::int64_t kPanel = 1024 / sizeof(T);
  HWY_ALIGN T panel[kShortInner * kPanel];
  const std::int64_t down = product.a.transposed ? 1 : product.a.stride;
  for (std::int64_t first = 0; first < product.n; first += kPanel) {
    const std::int64_t columns = std::min(kPanel, product.n - first);
    pack<kStrip>(product, first, columns, panel);
    std::int64_t row = 0;
    const auto take = [&]<std::int64_t kRows>() HWY_ATTR {
      for (; row + kRows <= product.m; row += kRows) {
        const T* const left = reinterpret_cast<const T*>(product.a.data) + (row * down);
        T* const out = reinterpret_cast<T*>(product.c.data) + (row * product.c.stride) + first;
        for (std::int64_t at = 0; at < columns; at += kStrip) {
          multiply_block<kRows>(product, left, panel + (at * product.k),
                                std::min(kStrip, columns - at), out + at);
        }
      }
    };
    take.template operator()<6>();
    take.template operator()<4>();
    take.template operator()<1>();
  }
}

template <class T>
void multiply_as(const Product& product) {
  if (has_few_rows(product)) return multiply_rows<T>(product);
  Product part = product;
  for (std::int64_t done = 0; done < product.k; done += kShortInner, part.accumulate = true) {
    part.k = std::min(kShortInner, product.k - done);
    part.a.data = product.a.data + (done * (part.a.transposed ? part.a.stride : 1) * sizeof(T));
    part.b.data = product.b.data + (done * (part.b.transposed ? 1 : part.b.stride) * sizeof(T));
    multiply_short<T>(part);
  }
}

void multiply(const Product& product) {
  if (product.dtype == DType::kFloat32) return multiply_as<float>(product);
  if (product.dtype == DType::kFloat64) return multiply_as<double>(product);
  multiply_as<std::uint32_t>(product);
}

}  // namespace
}  // namespace opchain::daemon::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opchain::daemon {

HWY_EXPORT(multiply);

bool has_few_rows(const Product& product) {
  const auto& [dtype, m, n, k, a, b, c, accumulate] = product;
  // Adding up a vector's lanes takes longer than a shorter row.
  constexpr std::int64_t kLeastRow = 8;
  if (a.transposed) return false;
  if (m == 1) return !b.transposed || k >= kLeastRow;
  // With more, a library's kernels make up for its repacking.
  return b.transposed ? m <= 8 && k > kShortInner : m <= 4 && n > kShortInner;
}

bool is_thin(const Product& product) {
  const auto& [dtype, m, n, k, a, b, c, accumulate] = product;
  if (dtype == DType::kInt64) return false;
  if (has_few_rows(product)) return true;
  if (m == 1) return false;
  // Transposing the right side takes as long as some rows of the product.
  return dtype == DType::kInt32 || (k <= kShortInner && (!b.transposed || m >= kShortInner));
}

void multiply_thin(const Product& product) { HWY_DYNAMIC_DISPATCH(multiply)(product); }

}  // namespace opchain::daemon
#endif
