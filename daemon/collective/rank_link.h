// Frames over the pipe between two ranks. It is used on the loop's thread, and never blocks.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>

#include "daemon/collective/frame.h"
#include "proto/bulk/pipe.h"

namespace opchain::daemon {

class RankLink;

// The bytes of a kData frame. Dropping it acknowledges them, so it mustn't outlast its link.
class Parcel {
 public:
  Parcel() = default;
  Parcel(RankLink& link, const Frame& frame, std::shared_ptr<const std::byte> data)
      : link_(&link), frame_(frame), data_(std::move(data)) {}
  Parcel(Parcel&& other) noexcept { swap(other); }
  Parcel& operator=(Parcel other) noexcept {
    swap(other);
    return *this;
  }
  ~Parcel();

  explicit operator bool() const { return link_ != nullptr; }
  // Null if they went where Handler::place() said.
  const std::byte* data() const { return data_.get(); }
  // After reading them: whether they were still the sender's.
  bool was_sound() const;

 private:
  void swap(Parcel& other) noexcept {
    std::swap(link_, other.link_);
    std::swap(frame_, other.frame_);
    std::swap(data_, other.data_);
  }

  RankLink* link_ = nullptr;
  Frame frame_;
  std::shared_ptr<const std::byte> data_;
};

class RankLink {
 public:
  // No piece is larger.
  static constexpr std::size_t kMaxPieceBytes = 512 * kKiB;

  // None of its calls may close the link.
  class Handler {
   public:
    // Where the bytes of a kData frame are to go as they arrive, if anywhere.
    virtual HeldBytes place(std::uint32_t from, const Frame& frame) = 0;
    virtual void take_data(std::uint32_t from, const Frame& frame, Parcel parcel) = 0;
    // Any other frame.
    virtual void take(std::uint32_t from, const Frame& frame, std::string_view body) = 0;

   protected:
    ~Handler() = default;
  };

  // It lends only storage of `account`.
  RankLink(std::uint32_t peer, std::unique_ptr<wire::Pipe> pipe, Account& account);

  Channel channel() const { return channel_; }
  bool is_open() const { return pipe_ != nullptr; }
  // Needs is_open().
  wire::Pipe& pipe() const { return *pipe_; }
  // Lets go of all that it holds. Frames are dropped from then on.
  void close();

  // These only queue. The body is what `parts` are together.
  void send(Frame frame, std::initializer_list<std::string_view> parts = {});
  void send_data(Frame frame, HeldBytes bytes);
  bool has_output() const { return !outbox_.front().head.empty(); }
  // Whether it holds storage, and will until the peer has done its part.
  bool holds_storage() const { return !loans_.empty() || filling_.storage != nullptr; }

  // Each moves a bounded amount, and returns whether anything did.
  Result<bool> flush();
  Result<bool> receive(Handler& handler);

 private:
  friend Parcel;

  struct Outgoing {
    std::string head;
    HeldBytes tail = {};
  };
  using PieceId = std::tuple<std::uint64_t, std::uint32_t, std::uint64_t>;

  static PieceId id_of(const Frame& frame) { return {frame.sequence, frame.step, frame.value}; }
  Status parse(Handler& handler);
  Status begin_data(const Frame& frame, Handler& handler);
  void end_data(Handler& handler);

  const std::uint32_t peer_;
  const Channel channel_;
  Account& account_;
  // Declared before the pipe, which must tell the peer that they are void before they go.
  absl::flat_hash_map<PieceId, Ref<Storage>> loans_;
  std::unique_ptr<wire::Pipe> pipe_;

  // Never empty.
  std::deque<Outgoing> outbox_{1};
  std::size_t sent_ = 0;

  std::vector<char> inbox_;
  std::size_t parsed_ = 0;
  std::size_t received_ = 0;

  // A kData frame that is arriving, and where the rest of it goes.
  std::optional<Frame> arriving_;
  HeldBytes filling_;
  std::shared_ptr<std::byte[]> own_buffer_;
};

}  // namespace opchain::daemon
