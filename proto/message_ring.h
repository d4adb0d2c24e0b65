// A session's stream within a host. Its Batches and Reports go through shared memory, and gRPC
// carries only *bells*: empty messages, which wake an end that has stopped polling.
#pragma once

#include <string>
#include <string_view>

#include "proto/bulk/rings.h"

namespace opchain::wire {

// Each message follows its length, which is 4 bytes, little-endian. No call blocks, and one thread
// may send while another receives.
class MessageRing {
 public:
  static constexpr std::size_t kBytes = 256 * 1024;

  explicit MessageRing(Rings rings) : rings_(std::move(rings)) {}

  // Whether the last message has gone, so that there can be another. If not, a bell will come when
  // there is room.
  bool flush();
  void send(std::string_view message);
  bool backlogged() const { return !backlog_.empty(); }

  // The next message, if all of it has come. It lasts until the next call.
  Result<std::optional<std::string_view>> receive();
  // From any thread.
  bool readable() const { return rings_.readable(); }
  // Between these two, no bell comes for a message. The second is false if one has come already.
  void start_polling() { rings_.await_data(false); }
  bool stop_polling();

  // From any thread: whether the other end is owed a bell. The second settles that.
  bool owes_bell() const { return owes_bell_; }
  bool take_bell() { return owes_bell_ && owes_bell_.exchange(false); }

 private:
  std::size_t write(std::span<const Bytes> pieces);
  // Whether `incoming_` has grown to that size.
  Result<bool> read_until(std::size_t size);

  Rings rings_;
  std::atomic<bool> owes_bell_ = false;

  std::string backlog_;
  std::size_t flushed_ = 0;

  std::string incoming_;
  std::size_t received_ = 0;
};

}  // namespace opchain::wire
