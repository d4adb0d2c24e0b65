// Copying to memory that is too large for the cache.
#pragma once

#include <cstddef>

#include "core/limits.h"

namespace opchain {

// From this size on, a buffer is better written past the cache.
inline constexpr std::size_t kStreamingBytes = 16 * kMiB;

// As memcpy(), for a piece of such a buffer. It spares reading each line before it is written.
void streaming_copy(std::byte* out, const std::byte* in, std::size_t bytes);

// The same in two parts, for many small pieces: other threads see them once the fence has followed.
void stream_out(std::byte* out, const std::byte* in, std::size_t bytes);
void stream_fence();

}  // namespace opchain
