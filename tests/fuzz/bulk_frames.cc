// Real ranks carry out real collectives, and the frames between them are changed on the way. So the
// wrong frame arrives in every state that the protocol has.
#include <fcntl.h>

#include <cstring>

#include "daemon/collective/frame.h"
#include "tests/fuzz/rig.h"
#include "tests/fuzz/unruly_end.h"

namespace opchain::fuzz {
namespace {

using daemon::Frame;

constexpr std::size_t kMeddlingBytes = 96;

void change_header(Frame& frame, Choices& choices) {
  const auto change = [&]<class Field>(Field& field) {
    field = static_cast<Field>(choices.one_in(4) ? choices.edge() : field + choices.around(-2, 2));
  };
  // clang-format off
  switch (choices.below(7)) {
    case 0: frame.type = static_cast<Frame::Type>(choices.below(16)); return;
    case 1: frame.flags ^= 1U << choices.below(6); return;
    case 2: return change(frame.slot);
    case 3: return change(frame.step);
    case 4: return change(frame.sequence);
    case 5: return change(frame.value);
    default: return change(frame.extra);
  }
  // clang-format on
}

// A signature is a series of words.
void change_body(Frame& frame, std::string& body, Choices& choices) {
  constexpr std::size_t kWord = sizeof(std::int64_t);
  if (body.size() >= kWord && !choices.one_in(4)) {
    const std::int64_t word = choices.flip() ? choices.edge() : choices.around(0, 13);
    std::memcpy(&body[kWord * choices.below(std::min<std::size_t>(body.size() / kWord, 16))], &word,
                kWord);
    return;
  }
  frame.bytes = choices.flip() ? choices.edge() : frame.bytes + choices.around(-9, 9);
  if (frame.bytes <= 1 * kMiB && (frame.flags & Frame::kLent) == 0) body.resize(frame.bytes);
}

class MeddlingPipe final : public wire::Pipe {
 public:
  MeddlingPipe(std::unique_ptr<Pipe> inner, Choices& choices)
      : Pipe(Descriptor(::fcntl(inner->descriptor(), F_DUPFD_CLOEXEC, 0)), inner->channel()),
        inner_(std::move(inner)),
        choices_(choices) {}

  Result<std::size_t> write(std::span<const wire::Bytes> pieces) override {
    std::size_t count = 0;
    for (const wire::Bytes piece : pieces) {
      written_.append(reinterpret_cast<const char*>(piece.data()), piece.size());
      count += piece.size();
    }
    while (forward_frame()) continue;
    OPCHAIN_RETURN_IF_FAILED(flush());
    return count;
  }
  // Its rank believes all to be sent, so reading has to send the rest.
  Result<std::size_t> read(std::span<std::byte> out) override {
    static_cast<void>(flush());
    return inner_->read(out);
  }
  bool readable() override { return inner_->readable(); }
  short arm(bool to_read, bool to_write) override {
    return inner_->arm(to_read, to_write || !unsent_.empty());
  }

  std::optional<wire::Loan> lend(int file, std::size_t offset) override {
    return inner_->lend(file, offset);
  }
  Result<std::shared_ptr<const std::byte>> borrow(const wire::Loan& loan,
                                                  std::size_t bytes) override {
    return inner_->borrow(loan, bytes);
  }
  void revoke_loans() override { inner_->revoke_loans(); }
  bool loans_stand() const override { return inner_->loans_stand(); }

 private:
  // Returns whether there was a whole one.
  bool forward_frame() {
    Frame frame;
    if (written_.size() < sizeof frame) return false;
    std::memcpy(static_cast<void*>(&frame), written_.data(), sizeof frame);
    const bool is_lent = frame.type == Frame::Type::kData && (frame.flags & Frame::kLent) != 0;
    const std::size_t bytes = is_lent ? 0 : frame.bytes;
    if (written_.size() < sizeof frame + bytes) return false;
    std::string body = written_.substr(sizeof frame, bytes);
    written_.erase(0, sizeof frame + bytes);

    if (frame.type == Frame::Type::kPulse || !choices_.one_in(6)) {
      forward(frame, body);
      return true;
    }
    // The changed frame may come instead, as well, or not at all.
    if (choices_.flip()) forward(frame, body);
    for (int changes = choices_.pick({1, 1, 2, 0}); changes > 0; --changes) {
      choices_.flip() ? change_body(frame, body, choices_) : change_header(frame, choices_);
    }
    if (!choices_.one_in(8)) forward(frame, body);
    return true;
  }

  void forward(const Frame& frame, std::string_view body) {
    unsent_.append(reinterpret_cast<const char*>(&frame), sizeof frame).append(body);
  }

  Status flush() {
    if (unsent_.empty()) return {};
    const Result<std::size_t> count = inner_->write(std::as_bytes(std::span(unsent_)));
    if (count.ok()) unsent_.erase(0, *count);
    return count.status();
  }

  const std::unique_ptr<Pipe> inner_;
  Choices& choices_;
  std::string written_;
  std::string unsent_;
};

}  // namespace

Reached fuzz_frames(Choices& choices) {
  Choices meddling(choices.bytes(choices.below(kMeddlingBytes)));
  const Setting setting{
      .sharing = choices.pick({daemon::Sharing::kPrivate, daemon::Sharing::kShareable}),
      .meddle = [&](std::unique_ptr<wire::Pipe> pipe) {
        return std::make_unique<MeddlingPipe>(std::move(pipe), meddling);
      }};
  return play(group_sessions(choices, false), setting);
}

}  // namespace opchain::fuzz
