// A chain: a queue of ops, of which only the first can run.
#pragma once

#include <vector>

#include "daemon/runtime/op.h"

namespace opchain::daemon {

using OpList = boost::intrusive::list<
    Op, boost::intrusive::member_hook<Op, boost::intrusive::list_member_hook<>, &Op::chain_hook>>;

// The failures of a chain's ops, for as long as the client may not have seen them.
class FailureHistory {
 public:
  // Returns the failure's serial number, or 0 if it repeats the last one.
  std::uint64_t record(const Status& error);
  // Why a side effect that was issued with `seen` is to be skipped, if it is.
  Status guard(const OpExtras& seen) const;

 private:
  Status unseen(const OpExtras& seen) const;

  // The latest ones. The last has the serial number `count_`.
  std::vector<Status> recent_;
  Status last_forgotten_;
  std::uint64_t count_ = 0;
};

// Chain ids are used once, so only those at a chain's two ends exist at all. A chain whose first op
// arrived before its predecessor is a fragment, which joins the rest when that comes.
struct Chain : boost::intrusive::list_base_hook<> {
  bool is_fragment() const { return awaited != 0; }
  bool idle() const { return queue.empty() && posted.empty(); }
  std::size_t ops() const { return queue.size() + posted.size(); }

  // Lets the first op of the queue try to start.
  void wake_first() {
    if (!queue.empty() && !is_fragment()) queue.front().wake();
  }
  // The first op releases its out-chain and goes on.
  void post(Op& op);
  // The same for an op that then waits for other ranks.
  void post_exchange(Op& op, std::size_t weight);
  // Fails all its ops with `cause`, those to come included.
  void stop(const Status& cause);

  Id name = 0;
  // The in-chain that a fragment lacks.
  Id awaited = 0;
  // The id that would continue the chain; 0 once it can't grow.
  Id tail = 0;
  std::uint64_t scope = 0;
  Time created;

  OpList queue;
  OpList posted;
  std::size_t credit_bytes = 0;
  // Of the posted ops.
  std::size_t transfers = 0;
  std::size_t exchanges = 0;
  std::size_t collective_weight = 0;
  // The bytes that its recvs are taking in, and those that wait for their turn to.
  std::size_t receiving_bytes = 0;
  WaiterList receivers;

  Status stopped;
  Time deadline = Time::max();
  Timer deadline_timer;
  FailureHistory failures;
  // By device, made on first use.
  absl::InlinedVector<std::unique_ptr<Stream>, 1> streams;
};

}  // namespace opchain::daemon
