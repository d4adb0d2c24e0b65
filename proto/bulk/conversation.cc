#include "proto/bulk/conversation.h"

#include <thread>

#include "core/text.h"
#include "proto/bulk/shared_copy.h"

namespace opchain::wire {
namespace {

// What moves before other conversations get a turn.
constexpr std::size_t kTurnBytes = 1 * kMiB;
// The other end of a ring usually needs less than this for its next stride.
constexpr std::chrono::microseconds kSpin{50};
constexpr std::uint32_t kMaxMessageBytes = 64 * kKiB;

}  // namespace

std::string framed(const google::protobuf::MessageLite& message) {
  const auto length = static_cast<std::uint32_t>(message.ByteSizeLong());
  std::string bytes(reinterpret_cast<const char*>(&length), sizeof length);
  message.AppendToString(&bytes);
  return bytes;
}

Async<Status> Conversation::sleep(bool reads, Time since) {
  // A writer whose other end has closed may never get room, or an error.
  if (!reads && pipe_->readable()) {
    const Status cause = pipe_->read({}).status();
    co_return cause.ok() ? broken(kClosed) : cause;
  }
  if (pipe_->channel() == Channel::kShm && reactor_.now() < since + kSpin) {
    std::this_thread::yield();
    co_await GoTo(reactor_);
    co_return Status();
  }
  const short events = pipe_->arm(true, !reads);
  if (events == 0) {
    co_await GoTo(reactor_);
    co_return Status();
  }
  const bool ready = co_await reactor_.ready(pipe_->descriptor(), events, patience);
  // If it was this process that stood still, the other end's bytes are there.
  timed_out = !ready && !(reads && pipe_->readable());
  if (!timed_out) co_return Status();
  co_return broken("it has been silent for " +
                   format_duration(std::chrono::ceil<std::chrono::milliseconds>(patience)));
}

template <class Span, class Move>
Async<Status> Conversation::move_all(Span bytes, bool reads, Move move) {
  std::optional<Time> stalled;
  for (std::size_t turn = 0; !bytes.empty();) {
    const Result<std::size_t> count = move(*pipe_, bytes);
    if (!count.ok()) co_return count.status();
    if (*count == 0) {
      if (!stalled) stalled = reactor_.now();
      const Status status = co_await sleep(reads, *stalled);
      if (!status.ok()) co_return status;
      continue;
    }
    stalled.reset();
    answered = answered || reads;
    bytes = bytes.subspan(*count);
    if (progress != nullptr) *progress += *count;
    if (turn += *count; turn >= kTurnBytes) {
      turn = 0;
      co_await GoTo(reactor_);
    }
  }
  co_return Status();
}

Async<Status> Conversation::write(Bytes bytes) {
  return move_all(bytes, false, [](Pipe& pipe, Bytes rest) { return pipe.write(rest); });
}

Async<Status> Conversation::read(std::span<std::byte> out) {
  return move_all(out, true, [](Pipe& pipe, std::span<std::byte> rest) { return pipe.read(rest); });
}

Async<Status> Conversation::await_input() {
  Status status;
  for (const Time since = reactor_.now(); status.ok() && !pipe_->readable();) {
    status = co_await sleep(true, since);
  }
  co_return status;
}

Async<Status> Conversation::send(const google::protobuf::MessageLite& message) {
  const std::string bytes = framed(message);
  co_return co_await write(std::as_bytes(std::span(bytes)));
}

Async<Status> Conversation::receive(google::protobuf::MessageLite& message) {
  std::uint32_t length = 0;
  Status status = co_await read(std::as_writable_bytes(std::span(&length, 1)));
  if (!status.ok()) co_return status;
  if (length > kMaxMessageBytes) co_return broken("it sent too long a message");
  std::string bytes(length, '\0');
  status = co_await read(std::as_writable_bytes(std::span(bytes)));
  if (status.ok() && !message.ParseFromString(bytes)) co_return broken("it sent a bad message");
  co_return status;
}

Async<Status> Conversation::write_elements(const TensorView& view, std::int64_t first,
                                           std::int64_t end) {
  const std::size_t item = item_size(view.dtype);
  if (view.dense())
    co_return co_await write(Bytes(view.data + (first * item), (end - first) * item));
  const auto piece = std::make_unique_for_overwrite<std::byte[]>(Limits::kChunkBytes);
  Status status;
  while (status.ok() && first < end) {
    // Whoever has severed the pipe may have taken the view's memory back.
    if (pipe_->severed()) co_return broken(kClosed);
    const std::int64_t count = std::min<std::int64_t>(end - first, Limits::kChunkBytes / item);
    copy_elements(view, first, count, piece.get());
    first += count;
    status = co_await write(Bytes(piece.get(), count * item));
    co_await GoTo(reactor_);
  }
  co_return status;
}

Async<Status> Conversation::ask(const v1::BulkRequest& request, v1::BulkReply& reply) {
  asked = true;
  answered = false;
  Status status = co_await send(request);
  while (status.ok()) {
    status = co_await receive(reply);
    if (!reply.pending()) break;
    co_await GoTo(reactor_);
  }
  co_return status;
}

Status Incoming::open(const v1::BulkReply& reply, std::size_t bytes) {
  if (!reply.has_loan()) return {};
  const v1::BulkReply::Loan& loan = reply.loan();
  auto lent = conversation_.pipe().borrow({loan.slot(), loan.fresh(), loan.offset()}, bytes);
  if (lent.ok()) lent_ = std::move(*lent);
  kept_ = loan.kept();
  return lent.status();
}

Async<Status> Incoming::await_sender() {
  if (lent_ != nullptr) co_return Status();
  co_return co_await conversation_.await_input();
}

Async<Status> Incoming::read(std::span<std::byte> out) {
  if (lent_ == nullptr) co_return co_await conversation_.read(out);
  const Pipe& pipe = conversation_.pipe();
  SharedCopy copy(out, lent_.get() + std::exchange(position_, position_ + out.size()),
                  conversation_.reactor().copy_helper);
  for (std::size_t counted = 0; counted < out.size();) {
    const std::size_t done = copy.advance();
    if (pipe.severed() || !pipe.loans_stand()) co_return broken(kClosed);
    if (conversation_.progress != nullptr) *conversation_.progress += done - counted;
    counted = done;
    co_await GoTo(conversation_.reactor());
  }
  co_return Status();
}

Async<Status> Incoming::close() {
  if (lent_ == nullptr || kept_) co_return Status();
  const v1::BulkRequest request;
  co_return co_await conversation_.send(request);
}

}  // namespace opchain::wire
