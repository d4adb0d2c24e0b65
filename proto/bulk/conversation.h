// Messages and tensors over a pipe, for coroutines on the reactor's thread.
#pragma once

#include "core/tensor_view.h"
#include "opchain/v1/bulk.pb.h"
#include "proto/bulk/pipe.h"
#include "proto/bulk/reactor.h"

namespace opchain::wire {

// One call at a time, and one end speaks at a time. Each lets other conversations have their turns,
// and after a failure the pipe is of no more use.
class Conversation {
 public:
  Conversation(Reactor& reactor, std::unique_ptr<Pipe> pipe)
      : reactor_(reactor), pipe_(std::move(pipe)) {}

  Reactor& reactor() const { return reactor_; }
  Pipe& pipe() const { return *pipe_; }
  std::unique_ptr<Pipe> release() { return std::move(pipe_); }

  Async<Status> write(Bytes bytes);
  Async<Status> read(std::span<std::byte> out);
  Async<Status> await_input();
  Async<Status> send(const google::protobuf::MessageLite& message);
  Async<Status> receive(google::protobuf::MessageLite& message);
  // Elements `first` to `end` of host memory with any strides, in row-major order.
  Async<Status> write_elements(const TensorView& view, std::int64_t first, std::int64_t end);

  // Sends a request, and skips the signs of life before its reply. An error in that is no failure
  // of this call.
  Async<Status> ask(const v1::BulkRequest& request, v1::BulkReply& reply);

  // How long the other end may leave a call without progress.
  Duration patience = kForever;
  // Whether that was the failure.
  bool timed_out = false;
  // Whether there has been a request, and whether any byte has come since the last.
  bool asked = false;
  bool answered = false;
  // If set, it counts the bytes that move.
  std::atomic<std::size_t>* progress = nullptr;

 private:
  template <class Span, class Move>
  Async<Status> move_all(Span bytes, bool reads, Move move);
  Async<Status> sleep(bool reads, Time since);

  Reactor& reactor_;
  std::unique_ptr<Pipe> pipe_;
};

// A message as it is sent.
std::string framed(const google::protobuf::MessageLite& message);

// A tensor's bytes, which follow on the pipe unless a reply says that they are lent.
class Incoming {
 public:
  explicit Incoming(Conversation& conversation) : conversation_(conversation) {}

  Status open(const v1::BulkReply& reply, std::size_t bytes);
  Conversation& conversation() const { return conversation_; }
  // Null unless they are lent.
  const std::shared_ptr<const std::byte>& lent() const { return lent_; }
  // For the next of them.
  Async<Status> await_sender();
  Async<Status> read(std::span<std::byte> out);
  // After the last.
  Async<Status> close();

 private:
  Conversation& conversation_;
  std::shared_ptr<const std::byte> lent_;
  std::size_t position_ = 0;
  bool kept_ = false;
};

}  // namespace opchain::wire
