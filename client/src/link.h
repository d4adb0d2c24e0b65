// The client's end of one session. link.cc has what callers' threads do, which is to add to a
// batch, and link_stream.cc what the I/O thread does, which is to keep the session connected.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/async_stream.h>

#include <condition_variable>
#include <functional>
#include <mutex>

#include <absl/functional/function_ref.h>
#include "client/src/batcher.h"
#include "client/src/context.h"
#include "client/src/issue.h"
#include "client/src/lanes.h"
#include "core/system/address.h"
#include "proto/connection.h"
#include "proto/event_loop.h"

namespace opchain::detail {

class ChainOwner;
class Flusher;

// How to reach a worker.
struct Route {
  Address address;
  std::string token;
  // For a launched worker: whether its process has ended, so that nobody waits out the lease.
  std::function<bool()> exited = nullptr;
};

// Once it has ended, for whatever reason, ops do nothing and replies carry that reason. It no
// longer uses the loop or the flusher then, and may outlive them.
class Link : public std::enable_shared_from_this<Link>, private wire::Tag {
 public:
  Link(std::shared_ptr<Context> context, wire::EventLoop& loop, Flusher& flusher, Route route,
       wire::Connection connection, v1::OpenSessionResponse session);
  virtual ~Link() = default;

  void start();
  // Ends the link and the session. Waits.
  void close();

  const std::shared_ptr<Context>& context() const { return context_; }
  const v1::OpenSessionResponse& session() const { return session_; }
  const std::string& address() const { return address_; }
  // Success while the link lives.
  Status ended() const;
  // close(), for a link whose worker has been rejoined. If it has restarted, errors now say so.
  void supersede(const Link& successor);

  // Gives the outputs their ids. It waits for credit, and throws if the caller's scope has ended.
  void issue(Issue& issue);
  // The same for two ops, with no other op of either session between them. `between` completes the
  // second once the first has its ids. Ops wait for the memory of earlier transfers only, and this
  // is what gives a transfer's two ends one place in the order of all sessions. A link that has
  // ended drops its op's reply.
  static void issue_together(Link& a, Issue& first, Link& b, Issue& second,
                             absl::FunctionRef<void()> between);
  void free(TensorState& tensor);
  void describe(TensorState& tensor, TensorSpec spec);
  void cancel(std::uint64_t scope);
  void end_chains(const ChainOwner& owner);

  enum class Tick { kWatch, kBusy, kDone };
  Tick tick();

  // Bounds the data that may be on its way in Results. False if there is no room for more.
  bool reserve_inline_bytes(std::size_t bytes);
  void release_inline_bytes(std::size_t bytes) { inline_bytes_ -= bytes; }

  // Fetches an export's bytes from `offset` to `end`, through broken connections. The callbacks
  // run on the I/O thread.
  struct Download {
    std::shared_ptr<TensorState> source;
    std::size_t offset = 0;
    std::size_t end = 0;
    std::function<void(std::span<const std::byte>)> receive;
    std::function<void(const Status&)> done;
    std::uint64_t scope = 0;
  };
  void download(Download download);
  // Data on its way out of the session: to the client, or to another worker.
  Outstanding& transfers() { return transfers_; }

 private:
  using Stream = grpc::ClientAsyncReaderWriter<grpc::ByteBuffer, v1::Report>;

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

  // These run on the loop.
  wire::Detached keep_connected();
  wire::Detached run_download(Download download, Outstanding::Claim claim);
  wire::Step& pause(wire::Step& step, Timer& timer, Duration time);
  void take(v1::Report& report);
  void complete(bool ok) override;
  void beat();
  void cancel_calls();
  void end(const Status& reason);
  Status lost(std::string_view how) const;

  const std::shared_ptr<Context> context_;
  wire::EventLoop& loop_;
  Flusher& flusher_;
  const Route route_;
  const std::string address_;
  const v1::OpenSessionResponse session_;
  std::atomic<std::size_t> inline_bytes_ = 0;
  Outstanding transfers_;

  mutable std::mutex mutex_;
  // Credits have come back, a task on the loop has finished, or the link has ended.
  std::condition_variable changed_;
  Status ended_;
  Id last_id_ = 0;
  Lanes lanes_;
  Batcher batcher_;
  absl::flat_hash_map<std::uint64_t, Reply> replies_;
  std::uint64_t last_reply_ = 0;
  // Null between connections.
  Stream* stream_ = nullptr;
  bool writing_ = false;
  bool watched_ = false;
  int idle_ticks_ = 0;
  std::uint64_t sealed_at_tick_ = 0;
  bool connecting_ = true;
  std::size_t downloads_ = 0;

  // The loop's own.
  std::optional<wire::Connection> connection_;
  absl::flat_hash_set<grpc::ClientContext*> calls_;
  absl::flat_hash_set<wire::Step*> pauses_;
  wire::Step last_write_;
  Timer heartbeat_;
  int silent_beats_ = 0;
};

}  // namespace opchain::detail
