#include "daemon/server/parsed_size.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

namespace opchain::daemon {
namespace {

using MessageType = google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

// What protobuf takes at most for a field in a growing list, for a string besides its characters,
// for each member of a message's type, and for a number that was packed into one byte.
constexpr std::size_t kFieldBytes = 32;
constexpr std::size_t kStringBytes = 32;
constexpr std::size_t kMemberBytes = 12;
constexpr std::size_t kPackedBytes = 8;
// By those figures, for an empty v1::Attributes.
constexpr std::size_t kMostInflation = 128;

bool spend(std::size_t bytes, std::size_t& room) {
  if (bytes > room) return false;
  room -= bytes;
  return true;
}

bool fits(CodedInputStream& in, const MessageType& type, std::size_t& room) {
  while (const std::uint32_t tag = in.ReadTag()) {
    const WireFormatLite::WireType wire_type = WireFormatLite::GetTagWireType(tag);
    if (wire_type == WireFormatLite::WIRETYPE_START_GROUP || !spend(kFieldBytes, room))
      return false;
    if (wire_type != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (!WireFormatLite::SkipField(&in, tag)) return false;
      continue;
    }
    int length = 0;
    if (!in.ReadVarintSizeAsInt(&length)) return false;
    const FieldDescriptor* const field =
        type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    const MessageType* const inner = field == nullptr ? nullptr : field->message_type();
    if (inner == nullptr) {
      const std::size_t factor = field != nullptr && field->is_packable() ? kPackedBytes : 1;
      if (!in.Skip(length) || !spend(kStringBytes + (factor * length), room)) return false;
      continue;
    }
    const auto [outer, depth_left] = in.IncrementRecursionDepthAndPushLimit(length);
    if (depth_left < 0 || !spend(kMemberBytes * inner->field_count(), room) ||
        !fits(in, *inner, room)) {
      return false;
    }
    in.DecrementRecursionDepthAndPopLimit(outer);
  }
  return in.ConsumedEntireMessage();
}

}  // namespace

bool fits_once_parsed(grpc::ByteBuffer& message, const MessageType& type, std::size_t limit_bytes) {
  if (message.Length() * kMostInflation <= limit_bytes) return true;
  grpc::ProtoBufferReader reader(&message);
  CodedInputStream in(&reader);
  return fits(in, type, limit_bytes);
}

}  // namespace opchain::daemon
