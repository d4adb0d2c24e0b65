#include "daemon/collective/fold.h"

#include <bit>
#include <cstring>

#include "core/dispatch.h"
#include "core/half.h"
#include "core/streaming_copy.h"

namespace opchain::daemon {
namespace {

// Partial results of this size stay in the first cache.
constexpr std::size_t kBlockBytes = 4 * kKiB;
// With this few, the stores of one block overlap the loads of the next, which is a fifth faster.
constexpr std::size_t kStreamedBlockBytes = 512;

// `out` may be `a`.
using Combine = void (*)(std::byte* out, const std::byte* a, const std::byte* b, std::size_t bytes);

template <Reduction kHow, class T>
T combined(T a, T b) {
  if constexpr (!std::is_arithmetic_v<T>) {
    return Half<T>::encode(combined<kHow>(Half<T>::decode(a), Half<T>::decode(b)));
  } else if constexpr (kHow == Reduction::kMin) {
    return b < a || b != b ? b : a;  // NOLINT(misc-redundant-expression): a NaN.
  } else if constexpr (kHow == Reduction::kMax) {
    return b > a || b != b ? b : a;  // NOLINT(misc-redundant-expression)
  } else if constexpr (std::floating_point<T>) {
    return kHow == Reduction::kSum ? a + b : a * b;
  } else {
    using Wrapping = std::common_type_t<unsigned, std::make_unsigned_t<T>>;
    const Wrapping x = static_cast<std::make_unsigned_t<T>>(a);
    const Wrapping y = static_cast<std::make_unsigned_t<T>>(b);
    if (kHow == Reduction::kSum) return static_cast<T>(x + y);
    if (kHow == Reduction::kProduct) return static_cast<T>(x * y);
    return static_cast<T>(kHow == Reduction::kAnd ? x & y : kHow == Reduction::kOr ? x | y : x ^ y);
  }
}

// A peer's bytes may lie anywhere, so they are read as bytes.
template <Reduction kHow, class T>
void combine(std::byte* out, const std::byte* a, const std::byte* b, std::size_t bytes) {
#pragma GCC ivdep
  for (std::size_t at = 0; at < bytes; at += sizeof(T)) {
    T x;
    T y;
    std::memcpy(static_cast<void*>(&x), a + at, sizeof x);
    std::memcpy(static_cast<void*>(&y), b + at, sizeof y);
    const T result = combined<kHow>(x, y);
    std::memcpy(out + at, &result, sizeof result);
  }
}

template <class T>
Combine combine_for(Reduction reduction) {
  using enum Reduction;
  if constexpr (std::same_as<T, bool>) {
    if (reduction == kXor) return combine<kXor, std::uint8_t>;
    const bool any = reduction == kSum || reduction == kMax || reduction == kOr;
    return any ? combine<kOr, std::uint8_t> : combine<kAnd, std::uint8_t>;
  } else {
    if constexpr (std::integral<T>) {
      if (reduction == kAnd) return combine<kAnd, std::make_unsigned_t<T>>;
      if (reduction == kOr) return combine<kOr, std::make_unsigned_t<T>>;
      if (reduction == kXor) return combine<kXor, std::make_unsigned_t<T>>;
    }
    if (reduction == kMin) return combine<kMin, T>;
    if (reduction == kMax) return combine<kMax, T>;
    return reduction == kProduct ? combine<kProduct, T> : combine<kSum, T>;
  }
}

template <class T>
void divide(std::byte* data, std::size_t bytes, std::uint32_t divisor) {
  const std::span values(reinterpret_cast<T*>(data), bytes / sizeof(T));
  // The reciprocal of a power of two gives the same bits, several times as fast.
  if (std::has_single_bit(divisor)) {
    for (T& value : values) value *= 1 / static_cast<T>(divisor);
  } else {
    for (T& value : values) value /= static_cast<T>(divisor);
  }
}

// Takes one host's terms off the front. Their result is in `room`, unless there is just one.
const std::byte* fold_run(Combine combine, std::span<const Term>& terms, std::size_t offset,
                          std::size_t bytes, std::byte* room) {
  const std::uint32_t host = terms[0].host;
  const std::byte* result = terms[0].data + offset;
  for (terms = terms.subspan(1); !terms.empty() && terms[0].host == host;
       terms = terms.subspan(1)) {
    combine(room, std::exchange(result, room), terms[0].data + offset, bytes);
  }
  return result;
}

}  // namespace

void fold_terms(const Folding& how, std::span<const Term> terms, std::byte* out,
                std::size_t bytes) {
  const bool is_bool = how.dtype == DType::kBool;
  const bool divides = how.reduction == Reduction::kMean && how.divisor > 1;
  if (terms.size() == 1 && !divides) {
    if (terms[0].data == out) {
      // It has arrived in place.
    } else if (how.streams && !is_bool) {
      streaming_copy(out, terms[0].data, bytes);
    } else {
      std::memcpy(out, terms[0].data, bytes);
    }
    if (is_bool) normalize_bools({out, bytes});
    return;
  }

  const Combine combine = dispatch(
      how.dtype, [&]<class T>(std::type_identity<T>) { return combine_for<T>(how.reduction); });
  alignas(64) std::byte block[kBlockBytes];
  alignas(64) std::byte partial[kBlockBytes];
  const std::size_t step = how.streams ? kStreamedBlockBytes : kBlockBytes;
  for (std::size_t offset = 0; offset < bytes; offset += step) {
    const std::size_t count = std::min(step, bytes - offset);
    std::byte* const total = how.streams ? block : out + offset;
    std::span<const Term> rest = terms;
    const std::byte* so_far = fold_run(combine, rest, offset, count, total);
    while (!rest.empty()) {
      combine(total, std::exchange(so_far, total), fold_run(combine, rest, offset, count, partial),
              count);
    }
    if (divides)
      (how.dtype == DType::kFloat32 ? divide<float> : divide<double>)(total, count, how.divisor);
    if (is_bool) normalize_bools({total, count});
    if (how.streams) stream_out(out + offset, total, count);
  }
  if (how.streams) stream_fence();
}

}  // namespace opchain::daemon
