#include "daemon/collective/rank_link.h"

#include <cstring>

namespace opchain::daemon {
namespace {

constexpr std::size_t kInboxBytes = 32 * kKiB;
// The signature of the longest list of tensors fits.
constexpr std::size_t kMaxBodyBytes = 32 * kMiB;
// Below this, a copy through the ring is quicker than a loan.
constexpr std::size_t kMinLoanBytes = 4 * kKiB;

}  // namespace

Parcel::~Parcel() {
  if (link_ != nullptr) link_->send(frame_for(Frame::Type::kAck, frame_.key(), frame_.value));
}

bool Parcel::was_sound() const {
  return (frame_.flags & Frame::kLent) == 0 || (link_->is_open() && link_->pipe_->loans_stand());
}

RankLink::RankLink(std::uint32_t peer, std::unique_ptr<wire::Pipe> pipe, Account& account)
    : peer_(peer),
      channel_(pipe->channel()),
      account_(account),
      pipe_(std::move(pipe)),
      inbox_(kInboxBytes) {}

void RankLink::close() {
  pipe_ = nullptr;
  loans_.clear();
  outbox_.assign(1, {});
  filling_ = {};
  own_buffer_ = nullptr;
}

void RankLink::send(Frame frame, std::initializer_list<std::string_view> parts) {
  if (!is_open()) return;
  if (outbox_.back().tail.bytes > 0 || outbox_.back().head.size() >= kInboxBytes) {
    outbox_.emplace_back();
  }
  for (const std::string_view part : parts) frame.bytes += part.size();
  std::string& head = outbox_.back().head;
  head.append(reinterpret_cast<const char*>(&frame), sizeof frame);
  for (const std::string_view part : parts) head += part;
}

void RankLink::send_data(Frame frame, HeldBytes bytes) {
  if (!is_open()) return;
  frame.bytes = bytes.bytes;
  std::optional<wire::Loan> loan;
  if (channel_ == Channel::kShm && bytes.bytes >= kMinLoanBytes) {
    const std::optional<SharedRegion> region =
        account_.locate(*bytes.storage, {bytes.data, bytes.bytes});
    if (region) loan = pipe_->lend(region->descriptor, region->offset);
  }
  if (!loan) {
    send(frame);
    outbox_.back().tail = std::move(bytes);
    return;
  }
  frame.flags = Frame::kLent | (loan->fresh ? Frame::kFresh : 0);
  frame.slot = static_cast<std::uint16_t>(loan->slot);
  frame.extra = loan->offset;
  loans_[id_of(frame)] = std::move(bytes.storage);
  send(frame);
}

Result<bool> RankLink::flush() {
  if (!has_output()) return false;
  absl::InlinedVector<wire::Bytes, 32> pieces;
  std::size_t skip = sent_;
  std::size_t total = 0;
  for (const Outgoing& each : outbox_) {
    for (const wire::Bytes piece :
         {std::as_bytes(std::span(each.head)), wire::Bytes(each.tail.data, each.tail.bytes)}) {
      const std::size_t skipped = std::min(skip, piece.size());
      skip -= skipped;
      if (skipped < piece.size()) total += pieces.emplace_back(piece.subspan(skipped)).size();
    }
    if (pieces.size() >= 30 || total >= kMaxPieceBytes) break;
  }
  const Result<std::size_t> count = pipe_->write(pieces);
  if (!count.ok()) return count.status();
  for (sent_ += *count; has_output();) {
    Outgoing& first = outbox_.front();
    if (sent_ < first.head.size() + first.tail.bytes) break;
    sent_ -= first.head.size() + first.tail.bytes;
    first.head.clear();
    first.tail = {};
    if (outbox_.size() > 1) outbox_.pop_front();
  }
  return *count > 0;
}

Result<bool> RankLink::receive(Handler& handler) {
  const std::span<std::byte> room =
      arriving_ ? std::span(filling_.data, filling_.bytes)
                : std::as_writable_bytes(std::span(inbox_).subspan(received_));
  const Result<std::size_t> count = pipe_->read(room);
  if (!count.ok()) return count.status();
  if (*count == 0) return false;
  if (arriving_) {
    filling_.data += *count;
    filling_.bytes -= *count;
    if (filling_.bytes == 0) end_data(handler);
    return true;
  }
  received_ += *count;
  OPCHAIN_RETURN_IF_FAILED(parse(handler));
  return true;
}

// Leaves the start of a frame, if anything, at the front of an inbox that has room for it.
Status RankLink::parse(Handler& handler) {
  std::size_t needed = 0;
  for (Frame frame; received_ - parsed_ >= sizeof frame;) {
    std::memcpy(static_cast<void*>(&frame), &inbox_[parsed_], sizeof frame);
    if (frame.type == Frame::Type::kData) {
      parsed_ += sizeof frame;
      OPCHAIN_RETURN_IF_FAILED(begin_data(frame, handler));
      continue;
    }
    if (frame.bytes > kMaxBodyBytes) return wire::broken("it sent too long a frame");
    if (sizeof frame + frame.bytes > received_ - parsed_) {
      needed = sizeof frame + frame.bytes;
      break;
    }
    if (frame.type == Frame::Type::kAck) loans_.erase(id_of(frame));
    handler.take(peer_, frame, {inbox_.data() + parsed_ + sizeof frame, frame.bytes});
    parsed_ += sizeof frame + frame.bytes;
  }
  received_ -= parsed_;
  std::memmove(inbox_.data(), inbox_.data() + std::exchange(parsed_, 0), received_);
  if (needed > inbox_.size() || (received_ == 0 && inbox_.size() > 4 * kInboxBytes)) {
    inbox_.resize(std::max(needed, kInboxBytes));
    inbox_.shrink_to_fit();
  }
  return {};
}

Status RankLink::begin_data(const Frame& frame, Handler& handler) {
  if (frame.bytes == 0 || frame.bytes > kMaxPieceBytes) return wire::broken("it sent a bad piece");
  if ((frame.flags & Frame::kLent) != 0) {
    auto lent =
        pipe_->borrow({frame.slot, (frame.flags & Frame::kFresh) != 0, frame.extra}, frame.bytes);
    if (lent.ok()) handler.take_data(peer_, frame, Parcel(*this, frame, std::move(*lent)));
    return lent.status();
  }
  arriving_ = frame;
  filling_ = handler.place(peer_, frame);
  if (filling_.data == nullptr) {
    own_buffer_.reset(new std::byte[frame.bytes]);
    filling_.data = own_buffer_.get();
  }
  const std::size_t here = std::min<std::size_t>(frame.bytes, received_ - parsed_);
  std::memcpy(filling_.data, inbox_.data() + parsed_, here);
  parsed_ += here;
  filling_.data += here;
  filling_.bytes = frame.bytes - here;
  if (filling_.bytes == 0) end_data(handler);
  return {};
}

void RankLink::end_data(Handler& handler) {
  const Frame frame = *std::exchange(arriving_, std::nullopt);
  filling_ = {};
  const std::shared_ptr<std::byte[]> buffer = std::move(own_buffer_);
  handler.take_data(peer_, frame, Parcel(*this, frame, {buffer, buffer.get()}));
}

}  // namespace opchain::daemon
