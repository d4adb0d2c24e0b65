// A channel: an ordered stream of bytes each way, between two processes.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>

#include "core/status.h"
#include "core/system/channel_kind.h"
#include "core/system/descriptor.h"
#include "proto/bulk/rings.h"

namespace opchain::wire {

// Where the other end finds bytes in this end's memory.
struct Loan {
  std::uint32_t slot = 0;
  bool fresh = false;
  std::uint64_t offset = 0;
};

// No call blocks, and one thread at a time makes them. The other end isn't trusted: whatever it
// does, calls fail or give it wrong data. A failure's message is the cause alone, and is final.
class Pipe {
 public:
  Pipe(Descriptor socket, Channel channel) : socket_(std::move(socket)), channel_(channel) {}
  virtual ~Pipe() { sever(); }

  Channel channel() const { return channel_; }

  // Both return how many bytes have moved, which may be none. What was written before the other end
  // went can still be read. What write() doesn't take must be what it is offered next.
  virtual Result<std::size_t> write(std::span<const Bytes> pieces) = 0;
  virtual Result<std::size_t> read(std::span<std::byte> out) = 0;
  Result<std::size_t> write(Bytes bytes) { return write({&bytes, 1}); }
  // Whether read() would give a byte or fail.
  virtual bool readable() = 0;

  // Before sleeping until one of the two can go on: the poll() events to await on descriptor(), or
  // 0 if it can already. They may come for nothing.
  virtual short arm(bool to_read, bool to_write) = 0;
  int descriptor() const { return socket_.get(); }

  // Offers the bytes from `offset` on in a memfd whose size is sealed. The other end can then read
  // all of that file, and change none of it. Nothing if this channel can't.
  virtual std::optional<Loan> lend(int /*file*/, std::size_t /*offset*/) { return std::nullopt; }
  // For every loan of the other end, in order. The mapping lasts as long as the pointer.
  virtual Result<std::shared_ptr<const std::byte>> borrow(const Loan& loan, std::size_t bytes);
  // For good, as destruction does too. The lender may then reuse the bytes.
  virtual void revoke_loans() {}
  // After reading what was borrowed: whether that hadn't happened.
  virtual bool loans_stand() const { return false; }

  // Whether the channel could send that descriptor. The other end takes it once it has read what is
  // written next, and gets an empty one if none has come.
  virtual bool pass_file(int /*file*/) { return false; }
  virtual Descriptor take_file() { return {}; }
  // If it is made of those, for a user who goes on with them alone.
  virtual std::optional<Rings> rings() const { return std::nullopt; }
  // What its user keeps for as long as the connection lasts.
  std::shared_ptr<void>& attachment() { return attachment_; }

  // From any thread. Calls fail from now on, and waits on descriptor() end. The other end learns of
  // it by reading, so it should also arm for that while it writes.
  void sever();
  bool severed() const { return severed_.load(std::memory_order_relaxed); }

 protected:
  // As write() and read(), on the socket itself.
  Result<std::size_t> write_socket(std::span<const Bytes> pieces) const;
  Result<std::size_t> read_socket(std::span<std::byte> out) const;

 private:
  Descriptor socket_;
  const Channel channel_;
  std::atomic<bool> severed_ = false;
  std::shared_ptr<void> attachment_;
};

// How a pipe fails.
Status broken(std::string_view cause);
inline constexpr std::string_view kClosed = "the connection was closed";

bool is_unix_socket(const Descriptor& socket);

// Over a connected, non-blocking stream socket. The end that dialled opens the pipe, and the other
// accepts it once the socket is readable. A ring needs a Unix socket, and a power of two.
Result<std::unique_ptr<Pipe>> open_socket_pipe(Descriptor socket, Channel channel);
Result<std::unique_ptr<Pipe>> open_shared_pipe(Descriptor socket, std::size_t ring_bytes);
// `channel` is that of a pipe without a ring. A wrong greeting is kInvalidArgument.
Result<std::unique_ptr<Pipe>> accept_pipe(Descriptor socket, Channel channel);
// Either end, with no greeting.
std::unique_ptr<Pipe> make_socket_pipe(Descriptor socket, Channel channel);

}  // namespace opchain::wire
