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
  for (; bytes - done >= kLine; done += kLine) {
    const auto* const from = reinterpret_cast<const __m128i*>(in + done);
    auto* const to = reinterpret_cast<__m128i*>(out + done);
#pragma GCC unroll 4
    for (int n = 0; n < 4; ++n) _mm_stream_si128(to + n, _mm_loadu_si128(from + n));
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
