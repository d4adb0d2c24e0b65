// A session's bulk connections, through which large tensors pass the stream by.
#pragma once

#include "client/src/download.h"
#include "opchain/v1/worker.pb.h"
#include "proto/bulk/dialer.h"
#include "proto/message_ring.h"

namespace opchain::detail {

// The worker's bulk endpoints, for whoever reaches its gRPC service at `address`.
BulkRoute bulk_route(const v1::OpenSessionResponse& session, const std::string& address);

// An upload's data on its way. The source is the caller's memory.
struct Put {
  enum class Ending : std::uint8_t {
    kDone,      // The worker has all of it.
    kDeclined,  // It has none, and the upload can take appends.
    kBroken,
  };

  // On the reactor's thread. The source isn't read afterwards.
  void cancel();

  TensorView source;
  Id id = 0;
  // How long the upload may be held up by earlier ops before this is declined. 0 is for ever.
  std::chrono::microseconds start_within = {};
  std::atomic<std::size_t> moved_bytes = 0;

  std::unique_ptr<wire::PipePool::Call> call = nullptr;
  bool cancelled = false;
};

// Shared memory that the worker has taken for the next stream, and what the greeting calls it.
struct RingOffer {
  Id name;
  std::shared_ptr<wire::MessageRing> ring;
};

// It is used on the reactor's thread.
class BulkLine {
 public:
  BulkLine(wire::Reactor& reactor, const v1::OpenSessionResponse& session,
           const std::string& address, std::shared_ptr<wire::Tls> tls)
      : session_(session),
        route_(bulk_route(session, address)),
        pool_(reactor, Channel::kShm, std::move(tls)) {}

  // From any thread.
  bool exists() const { return !route_.empty(); }
  bool takes_rings() const { return session_.bulk().rings() && !route_.local.empty(); }

  // Nothing if what is left of it must come another way.
  wire::Async<std::optional<Status>> get(Download& download);
  wire::Async<Put::Ending> put(Put& put);
  // Nothing unless the worker is on this host.
  wire::Async<std::optional<RingOffer>> offer_ring();

  wire::PipePool& pool() { return pool_; }

 private:
  wire::Async<Status> ask(wire::PipePool::Call& call, v1::BulkRequest& request,
                          v1::BulkReply& reply);

  const v1::OpenSessionResponse& session_;
  const BulkRoute route_;
  wire::PipePool pool_;
  std::uint64_t admissions_ = 0;
};

}  // namespace opchain::detail
