#include "proto/message_ring.h"

#include <cstring>

#include "core/limits.h"
#include "core/text.h"

namespace opchain::wire {
namespace {

using Length = std::uint32_t;

Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

}  // namespace

// To a writer, a ring that has been spoilt is one that nobody reads.
std::size_t MessageRing::write(std::span<const Bytes> pieces) {
  const Rings::Moved moved = rings_.write(pieces).value_or(Rings::Moved());
  if (moved.wakes) owes_bell_ = true;
  return moved.bytes;
}

void MessageRing::send(std::string_view message) {
  const auto length = static_cast<Length>(message.size());
  const std::string_view head(reinterpret_cast<const char*>(&length), sizeof length);
  const std::size_t count = write({{bytes_of(head), bytes_of(message)}});
  if (count == head.size() + message.size()) return;
  backlog_.append(head).append(message);
  flushed_ = count;
}

bool MessageRing::flush() {
  if (backlog_.empty()) return true;
  for (bool awaited = false; flushed_ < backlog_.size();) {
    const std::size_t count = write({{bytes_of(backlog_).subspan(flushed_)}});
    if (count == 0 && awaited) return false;
    awaited = count == 0;
    if (awaited) rings_.await_room(true);
    flushed_ += count;
  }
  std::string().swap(backlog_);
  return true;
}

Result<bool> MessageRing::read_until(std::size_t size) {
  while (received_ < size) {
    // It grows with what has come, and not with what a length promises.
    const std::size_t end = std::min(size, received_ + kBytes);
    if (incoming_.size() < end) incoming_.resize(end);
    const std::optional<Rings::Moved> moved = rings_.read(
        std::as_writable_bytes(std::span(incoming_)).subspan(received_, end - received_));
    if (!moved) return invalid("the stream's ring is corrupt");
    if (moved->wakes) owes_bell_ = true;
    if (moved->bytes == 0) return false;
    received_ += moved->bytes;
  }
  return true;
}

Result<std::optional<std::string_view>> MessageRing::receive() {
  constexpr std::optional<std::string_view> kNone;
  if (received_ == 0 && incoming_.size() > 2 * kBytes) std::string().swap(incoming_);
  Result<bool> whole = read_until(sizeof(Length));
  if (!whole.ok()) return whole.status();
  if (!*whole) return kNone;

  Length length = 0;
  std::memcpy(&length, incoming_.data(), sizeof length);
  if (length > Limits::kMaxMessageBytes) {
    return failure(ErrorCode::kLimitExceeded, "refused a message of over {}",
                   format_bytes(Limits::kMaxMessageBytes));
  }
  whole = read_until(sizeof length + length);
  if (!whole.ok()) return whole.status();
  if (!*whole) return kNone;
  received_ = 0;
  return std::optional(std::string_view(incoming_).substr(sizeof length, length));
}

bool MessageRing::stop_polling() {
  rings_.await_data(true);
  return !readable();
}

}  // namespace opchain::wire
