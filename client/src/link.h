// The client's end of one session. link.cc has what callers' threads do, which is to add to a
// batch; link_stream.cc what the I/O thread does, which is to keep the session connected;
// link_ring.cc the stream within a host; and link_transfers.cc what goes beside the stream.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/async_stream.h>

#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>

#include <absl/functional/function_ref.h>
#include "client/src/batcher.h"
#include "client/src/bulk_line.h"
#include "client/src/context.h"
#include "client/src/issue.h"
#include "client/src/lanes.h"
#include "core/system/address.h"
#include "proto/connection.h"
#include "proto/event_loop.h"
#include "proto/tls.h"

namespace opchain::detail {

class ChainOwner;
class Flusher;

// How to reach a worker.
struct Route {
  Address address;
  std::string token = {};
  std::shared_ptr<wire::Tls> tls = nullptr;
  // For a launched worker: whether its process has ended, so that nobody waits out the lease.
  std::function<bool()> exited = nullptr;
};

// An operator's word that a worker is being emptied.
struct DrainNotice {
  std::optional<Time> deadline;
};

// Once it has ended, for whatever reason, ops do nothing and replies carry that reason. It no
// longer uses the loop, the reactor or the flusher then, and may outlive them.
class Link : public std::enable_shared_from_this<Link>, private wire::Tag {
 public:
  Link(std::shared_ptr<Context> context, wire::EventLoop& loop, wire::Reactor& reactor,
       Flusher& flusher, Route route, wire::Connection connection, v1::OpenSessionResponse session);
  virtual ~Link() = default;

  void start();
  // Ends the link and the session. Waits.
  void close();

  const std::shared_ptr<Context>& context() const { return context_; }
  const v1::OpenSessionResponse& session() const { return session_; }
  const std::string& address() const { return address_; }
  const Route& route() const { return route_; }
  bool is_at(const Address& address) const {
    return without_name(address) == without_name(route_.address);
  }
  // Where other workers reach this one.
  const std::string& peer_address() const { return peer_address_; }
  // Nothing once the link has ended.
  std::optional<DrainNotice> drain_notice() const;
  // Success while the link lives.
  Status ended() const;
  // close(), for a link whose worker has been rejoined. If it has restarted, errors now say so.
  void supersede(const Link& successor);

  // Gives the outputs their ids. It waits for credit, and throws if the caller's scope has ended.
  void issue(Issue& issue);
  // Just the wait, for an op on the caller's chain.
  void await_room(std::uint32_t device);
  // As issue() for two ops, with no other op of either session between them. `between` completes
  // the second once the first has its ids. Ops wait for the memory of earlier transfers only, and
  // this is what gives a transfer's two ends one place in the order of all sessions. A link that
  // has ended drops its op's reply.
  static void issue_together(Link& a, Issue& first, Link& b, Issue& second,
                             absl::FunctionRef<void()> between);
  void free(TensorState& tensor);
  void describe(TensorState& tensor, TensorSpec spec);
  void cancel(std::uint64_t scope);
  // Takes the rank's next turn without an op.
  void abstain(Seat& seat, bool cancelled);
  // Has the rank's group fail.
  void break_group(const Seat& seat);
  void end_chains(const ChainOwner& owner);

  // For a thread that is about to wait. If it gets a ring, it calls read_ring() whenever that is
  // readable, and leave() when it stops looking.
  std::shared_ptr<wire::MessageRing> attend();
  void read_ring(wire::MessageRing& ring);
  void leave();
  // Sends the open batch now, if it has any op.
  void hurry();

  enum class Tick { kWatch, kBusy, kDone };
  Tick tick();

  // Bounds the data that may be on its way in Results. False if there is no room for more.
  bool reserve_inline_bytes(std::size_t bytes);
  void release_inline_bytes(std::size_t bytes) { inline_bytes_ -= bytes; }

  void download(Download download);
  // Sends an upload's data over a bulk connection. It waits, and throws as issue() does.
  Put::Ending put(const std::shared_ptr<Put>& put);
  // Data on its way out of the session: to the client, or to another worker.
  Outstanding& transfers() { return transfers_; }

 private:
  using Stream = grpc::ClientAsyncReaderWriter<grpc::ByteBuffer, v1::Report>;

  static constexpr std::chrono::milliseconds kFirstRetry{2};
  static constexpr std::chrono::milliseconds kSlowestRetry{250};

  // Whether the worker itself refused a call, as against a connection that failed.
  static bool is_verdict(const Status& status) { return !status.ok() && status.details().id != 0; }

  // Ends the link from outside the loop, and waits until the loop is done with it.
  void stop(const Status& reason);

  // These need the mutex.
  Lane& lane_for(const Issue& issue, ChainOwner& owner);
  bool may_issue(const Lane& lane) const { return lanes_.has_credit(lane) || !ended_.ok(); }
  Lane& await_credit(std::unique_lock<std::mutex>& lock, const Issue& issue, ChainOwner& owner);
  // If the link has ended, it returns why, and the reply is for the caller to make.
  Status append(Issue& issue, Lane& lane, ChainOwner& owner);
  void encode(Issue& issue, Lane& lane, v1::Op& op);
  void send(bool now);
  void write();
  void write_stream(const grpc::Slice& message);
  void write_ring();

  // From any thread.
  void take(v1::Report& report);
  void take_notice(const v1::DrainState& state);

  // Between these two the loop and the reactor may be used. The first fails if the link has ended.
  Status begin_transfer(bool in_bulk);
  void end_transfer();
  wire::Detached run_download(Download download, Outstanding::Claim claim, bool in_bulk);
  wire::Detached run_put(std::shared_ptr<Put> put, std::promise<Put::Ending> ending);
  void sever_bulk();

  // These run on the loop.
  wire::Detached keep_connected();
  wire::Async<std::optional<RingOffer>> offer_ring();
  wire::Detached end_if_refused();
  wire::Async<Status> fetch_chunks(Download& download);
  wire::Step& pause(wire::Step& step, Timer& timer, Duration time);
  void complete(bool ok) override;
  void beat();
  void cancel_calls();
  void end(const Status& reason);
  Status lost(std::string_view how) const;

  const std::shared_ptr<Context> context_;
  wire::EventLoop& loop_;
  wire::Reactor& reactor_;
  Flusher& flusher_;
  const Route route_;
  const std::string address_;
  const v1::OpenSessionResponse session_;
  const std::string peer_address_;
  std::atomic<std::size_t> inline_bytes_ = 0;
  Outstanding transfers_;
  BulkLine bulk_{reactor_, session_, address_, route_.tls};

  mutable std::mutex mutex_;
  // Credits have come back, a task on the loop has finished, or the link has ended.
  std::condition_variable changed_;
  Status ended_;
  std::optional<DrainNotice> drain_notice_;
  Id last_id_ = 0;
  Lanes lanes_;
  Batcher batcher_;
  absl::flat_hash_map<std::uint64_t, Reply> replies_;
  std::uint64_t last_reply_ = 0;
  // Null between connections.
  Stream* stream_ = nullptr;
  // If that carries only bells.
  std::shared_ptr<wire::MessageRing> ring_;
  bool writing_ = false;
  bool watched_ = false;
  int idle_ticks_ = 0;
  std::uint64_t sealed_at_tick_ = 0;
  bool connecting_ = true;
  std::size_t transfers_under_way_ = 0;
  bool bulk_used_ = false;

  // Held while reports are taken from a ring, and never taken after `mutex_`.
  std::mutex reading_mutex_;
  v1::Report ring_report_;
  std::atomic<int> attendants_ = 0;
  std::atomic<int> silent_beats_ = 0;

  // The loop's own.
  std::optional<wire::Connection> connection_;
  absl::flat_hash_set<grpc::ClientContext*> calls_;
  absl::flat_hash_set<wire::Step*> pauses_;
  wire::Step last_write_;
  Timer heartbeat_;
  bool probing_ = false;
};

}  // namespace opchain::detail
