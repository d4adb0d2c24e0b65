// The ops that wait for memory, and the decision that one of them never will get it.
#pragma once

#include <map>

#include "daemon/runtime/op.h"

namespace opchain::daemon {

class MemoryQueue;
class Worker;

// `co_await Reservation(op, bytes)` gives a Result<Ref<Storage>> on the op's device, or another.
class Reservation final : public Condition {
 public:
  Reservation(Op& op, std::size_t bytes) : Reservation(op, bytes, op.device) {}
  Reservation(Op& op, std::size_t bytes, std::uint32_t device)
      : op_(op), bytes_(bytes), device_(device) {}

  // For those who won't wait. Null if there is no room.
  static Ref<Storage> now(Op& op, std::size_t bytes) { return now(op, bytes, op.device); }
  static Ref<Storage> now(Op& op, std::size_t bytes, std::uint32_t device);

  bool met() const override { return storage_ != nullptr || !refusal_.ok() || op_.stopped(); }
  bool await_ready();
  void await_suspend(std::coroutine_handle<> activity);
  Result<Ref<Storage>> await_resume();

  std::size_t bytes() const { return bytes_; }
  std::uint32_t device() const { return device_; }

 private:
  friend MemoryQueue;

  Account& account() const;

  Op& op_;
  std::size_t bytes_;
  std::uint32_t device_;
  std::uint64_t since_ = 0;
  // Pending while it hopes for transfers that have yet to begin.
  Timer patience_;
  Ref<Storage> storage_;
  Status refusal_;
};

// Freed bytes are offered to the oldest op first, and one that fits may pass one that doesn't. An
// op waits only for work that is older than itself, or was running when it began to wait. There is
// only so much of that and none of it waits for the op, so every wait ends. But a transfer that
// has yet to begin may need a later send, which in turn needs the op. No one worker can tell, so
// where there may be such a send the op waits only placeholder_timeout.
class MemoryQueue {
 public:
  explicit MemoryQueue(Worker& worker) : worker_(worker) {}

  // Something has changed that might end a wait.
  void review() {
    if (!waiting_.empty() && !review_posted_) post_review();
  }
  // For an op that waits for Wait::kMemory.
  const Reservation& reservation_of(const Op& op) const { return *waiting_.at(op.arrival); }

 private:
  friend Reservation;

  void post_review();
  // Serves the waiting ops that arrived before `arrival`.
  void serve(std::uint64_t arrival);
  void refuse_one_without_hope();

  Worker& worker_;
  // By Op::arrival.
  std::map<std::uint64_t, Reservation*> waiting_;
  bool review_posted_ = false;
};

}  // namespace opchain::daemon
