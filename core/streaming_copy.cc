#include "core/streaming_copy.h"

#include <algorithm>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace opchain {

void stream_out(std::byte* out, const std::byte* in, std::size_t bytes) {
  std::size_t done = 0;
#ifdef __SSE2__
  constexpr std::size_t kLine = 64;
  done = std::min(bytes, -reinterpret_cast<std::uintptr_t>(out) % kLine);
  if (done > 0) std::memcpy(out, in, done);
  // Loading a stretch before storing any of it is half as fast again where the two addresses look
  // alike to the processor, and prefetching across pages adds a seventh.
  constexpr std::size_t kVectors = 2 * kLine / sizeof(__m128i);
  for (; bytes - done >= 2 * kLine; done += 2 * kLine) {
    __m128i stretch[kVectors];
    std::memcpy(stretch, in + done, sizeof stretch);
    __builtin_prefetch(in + done + kKiB);
    __builtin_prefetch(in + done + kKiB + kLine);
#pragma GCC unroll 8
    for (std::size_t n = 0; n < kVectors; ++n) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(out + done) + n, stretch[n]);
    }
  }
#endif
  if (done < bytes) std::memcpy(out + done, in + done, bytes - done);
}

void stream_fence() {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

void streaming_copy(std::byte* out, const std::byte* in, std::size_t bytes) {
  stream_out(out, in, bytes);
  stream_fence();
}

}  // namespace opchain
