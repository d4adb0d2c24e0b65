// Requests are measured before they are parsed, since two bytes on the wire can be two hundred in
// memory.
#pragma once

#include <google/protobuf/descriptor.h>
#include <grpcpp/support/byte_buffer.h>

#include "core/limits.h"

namespace opchain::daemon {

// The first has room for the largest graph, and the second for a tunnel's segment.
inline constexpr std::size_t kMaxParsedBytes = 192 * kMiB;
inline constexpr std::size_t kMaxParsedBytesWithoutToken = 1 * kMiB;

// Whether a message of that type would take about so much memory at most. It allocates nothing,
// and doesn't read a message that is short enough. One that it can't read doesn't fit.
bool fits_once_parsed(grpc::ByteBuffer& message, const google::protobuf::Descriptor& type,
                      std::size_t limit_bytes);

}  // namespace opchain::daemon
