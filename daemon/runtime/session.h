// All that one client holds on a worker, and the scheduler of its ops.
#pragma once

#include <set>

#include "daemon/runtime/caller.h"
#include "daemon/runtime/chain_table.h"
#include "daemon/runtime/object_table.h"

namespace opchain::daemon {

class Worker;

struct SessionOptions {
  ClientInfo client = {};
  Duration lease = Limits::kDefaultLease;
  std::size_t quota_bytes = SIZE_MAX;
  Sharing sharing = Sharing::kPrivate;
  Caller caller = {};
};

// No call runs an op. Ops run in turns that the session posts to the loop, so they see whole
// batches with their frees, and busy sessions alternate.
class Session {
 public:
  Session(Worker& worker, std::uint64_t number, SessionOptions options, SessionListener& listener);

  // Queues an op. A refused op has no effect at all.
  Status submit(OpRequest request);
  // An object or a chain id.
  Status free(Id id);
  void cancel(std::uint64_t scope);
  // This rank takes that turn without an op.
  void abstain(Id group, std::uint64_t sequence, bool cancelled);
  // Only some ranks got their op of a call with sends or recvs.
  void abandon(Id group);

  // The client has been heard from.
  void renew();
  // While the client's stream is broken, what it still has to send isn't overdue.
  void set_interrupted(bool interrupted);
  // Stops every op and frees every object. The session goes when its running ops have ended.
  void close(const Status& reason);

  Worker& worker() const { return worker_; }
  std::uint64_t number() const { return number_; }
  const SessionOptions& options() const { return options_; }
  bool closed() const { return listener_ == nullptr; }
  bool interrupted() const { return interrupted_; }
  Time opened() const { return opened_; }
  Time lease_end() const { return heard_ + options_.lease; }
  // When the client was last heard from, and when it last sent an op.
  Time heard() const { return heard_; }
  Time last_op() const { return last_op_; }
  std::size_t queued_ops() const { return queued_ops_; }
  std::uint64_t ended_ops() const { return ended_ops_; }
  std::size_t used_bytes() const;

  ObjectTable& objects() { return objects_; }
  const ObjectTable& objects() const { return objects_; }
  ChainTable::List& chains() { return chains_.all(); }
  const ChainTable::List& chains() const { return chains_.all(); }
  GroupList& groups() { return groups_; }
  const GroupList& groups() const { return groups_; }
  Account& account(std::uint32_t device) const { return *accounts_[device]; }
  // When the op starts. A second call does nothing.
  void release_inputs(Op& op);
  // Tells the chain and the client of a failure that has been blamed, even before the op's end.
  void report(const Op& op, const Status& error);
  // Graph::size() of all its functions.
  std::size_t& graph_size() { return graph_size_; }
  // A transfer holds some of its storage, and may do so for a moment after the client has freed
  // that.
  std::uint64_t begin_hold();
  void end_hold(std::uint64_t since);
  // The Worker::tick() of the oldest such hold or export.
  std::optional<std::uint64_t> oldest_transfer() const;
  // The same among those whose bytes are on their way.
  std::uint64_t oldest_hold() const { return holds_.empty() ? UINT64_MAX : *holds_.begin(); }
  // Streams whose chain has gone before all its ops had run.
  ChainTable::Leftovers& leftovers() { return chains_.leftovers(); }
  // The op that is running may take long enough to end the turn.
  void note_slow_step() { slow_step_ = true; }

 private:
  // session.cc
  void watch_lease();
  void watch_placeholders();

  // admission.cc
  Status check_ids(const OpRequest& request) const;
  Status check_room(const OpRequest& request, const Chain* chain) const;
  Status classify(const OpRequest& request, Op& op) const;

  // scheduling.cc
  void take_turn();
  template <bool kObserved>
  void advance(Op& op, Time now);
  // Nothing if the op has to wait; otherwise, whether it can run.
  std::optional<Status> clearance(Op& op);

  void finish(Op& op, Status status);
  Status account_for_failure(Op& op, const Status& cause);

  Worker& worker_;
  const std::uint64_t number_;
  const SessionOptions options_;
  SessionListener* listener_;

  std::vector<Ref<Account>> accounts_;
  std::size_t graph_size_ = 0;
  std::set<std::uint64_t> holds_;
  ReadyQueue ready_;
  GroupList groups_;
  ObjectTable objects_;
  ChainTable chains_;
  std::size_t queued_ops_ = 0;
  // Those of them that count against the client's credits.
  std::size_t credited_ops_ = 0;
  std::size_t queued_bytes_ = 0;
  std::uint64_t ended_ops_ = 0;

  const Time opened_;
  Time heard_;
  Time last_op_;
  Time resumed_;
  bool interrupted_ = false;
  bool slow_step_ = false;
  Timer lease_timer_;
  Timer placeholder_timer_;
};

}  // namespace opchain::daemon
