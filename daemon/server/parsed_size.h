// Requests are measured before they are parsed, since two bytes on the wire can be two hundred in
// memory.
#pragma once

#include <google/protobuf/descriptor.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstddef>

namespace opchain::daemon {

// Whether a message of that type would take about so much memory at most. It allocates nothing,
// and doesn't read a message that is short enough. One that it can't read doesn't fit.
bool fits_once_parsed(grpc::ByteBuffer& message, const google::protobuf::Descriptor& type,
                      std::size_t limit_bytes);

}  // namespace opchain::daemon
