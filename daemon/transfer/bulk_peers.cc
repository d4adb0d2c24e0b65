#include "daemon/transfer/bulk_peers.h"

#include "daemon/transfer/grpc_peers.h"
#include "daemon/transfer/windows.h"
#include "proto/convert.h"

namespace opchain::daemon {
namespace {

wire::Detached signal_when_done(wire::Async<Status> work, Event& done) {
  Status status = co_await work;
  done.signal(std::move(status));
}

}  // namespace

// Shared by the op's handle and the coroutine, either of which may end first.
struct BulkPeers::Transfer {
  // The loop's. `changed` is empty once the handle is gone.
  std::function<void()> changed;
  std::optional<TensorSpec> spec;
  std::optional<Status> outcome;
  wire::Latch placed;
  HeldTensor destination;
  std::unique_ptr<Download> fallback;

  // The reactor's.
  std::unique_ptr<wire::PipePool::Call> call;
  bool cancelled = false;
  bool through_window = false;
};

class BulkPeers::Handle final : public Download {
 public:
  Handle(const Setting& setting, std::shared_ptr<Transfer> transfer)
      : setting_(setting), transfer_(std::move(transfer)) {}
  ~Handle() override {
    transfer_->changed = nullptr;
    if (std::exchange(transfer_->fallback, nullptr) != nullptr || transfer_->outcome) return;
    setting_.reactor.post([transfer = transfer_, &carrier = setting_.carrier] {
      transfer->cancelled = true;
      if (transfer->call != nullptr) carrier.cancel(*transfer->call);
    });
    transfer_->placed.open();
  }

  const std::optional<TensorSpec>& spec() const override {
    return transfer_->fallback ? transfer_->fallback->spec() : transfer_->spec;
  }
  const std::optional<Status>& outcome() const override {
    return transfer_->fallback ? transfer_->fallback->outcome() : transfer_->outcome;
  }
  void receive_into(const HeldTensor& destination) override {
    if (transfer_->fallback) return transfer_->fallback->receive_into(destination);
    transfer_->destination = destination;
    transfer_->placed.open();
  }

 private:
  const Setting& setting_;
  std::shared_ptr<Transfer> transfer_;
};

std::unique_ptr<Download> BulkPeers::download(const Peer& peer, std::function<void()> changed) {
  if (peer.bulk.empty() || setting_.best == Channel::kGrpc) {
    return setting_.fallback.download(peer, std::move(changed));
  }
  auto transfer = std::make_shared<Transfer>();
  transfer->changed = std::move(changed);
  run(transfer, peer);
  return std::make_unique<Handle>(setting_, std::move(transfer));
}

void BulkPeers::copy(const HeldTensor& source, const HeldTensor& destination,
                     const std::atomic<bool>& abandoned, Event& done) {
  signal_when_done(setting_.carrier.copy(source, destination, abandoned), done);
}

wire::Detached BulkPeers::run(std::shared_ptr<Transfer> transfer, Peer peer) {
  ++transfers_;
  co_await wire::GoTo(setting_.reactor);
  transfer->call = co_await pool_.open(peer.bulk);
  Status status;
  if (transfer->call != nullptr && !transfer->cancelled) status = co_await pull(*transfer, peer);
  const bool reached =
      transfer->call != nullptr && (transfer->call->answered || transfer->call->timed_out);
  const bool asked = transfer->call != nullptr && transfer->call->asked;
  transfer->call = nullptr;

  co_await wire::GoTo(setting_.loop);
  --transfers_;
  if (transfer->through_window) {
    window_bytes_[transfer->destination.device] += transfer->destination.view.bytes();
  }
  transfer->destination.storage = nullptr;
  if (!transfer->changed) co_return;
  if (!reached) {
    transfer->fallback = setting_.fallback.download(peer, transfer->changed, asked);
  } else if (status.ok() || status.details().id != 0) {
    transfer->outcome = status;
  } else {
    transfer->outcome = Status(ErrorDetails{
        status.code(),
        fmt::format("the transfer from worker {} failed: {}", peer.address, status.message()), "",
        peer.address});
  }
  transfer->changed();
}

// The ticket is the only credential, and the source is trusted no more than a client.
wire::Async<Status> BulkPeers::pull(Transfer& transfer, const Peer& peer) {
  wire::PipePool::Call& call = *transfer.call;
  call.patience = setting_.liveness;
  v1::BulkRequest request;
  request.set_kind(v1::BulkRequest::GET);
  wire::encode(peer.ticket, *request.mutable_ticket());
  request.set_patience_ms(setting_.liveness.count());
  request.set_asker(identity_);
  request.set_takes_window(setting_.carrier.takes_windows());
  v1::BulkReply reply;
  Status status = co_await call.ask(request, reply);
  if (!status.ok()) co_return status;
  if (reply.has_error()) co_return wire::decode(reply.error());
  const Result<TensorSpec> spec = wire::decode(reply.spec());
  if (!spec.ok()) co_return spec.status();
  wire::Incoming incoming(call);
  if (status = incoming.open(reply, spec->bytes()); !status.ok()) co_return status;

  co_await wire::GoTo(setting_.loop);
  transfer.spec = *spec;
  if (transfer.changed) transfer.changed();
  co_await transfer.placed;
  co_await wire::GoTo(setting_.reactor);
  if (transfer.destination.storage == nullptr) co_return status;

  if (!reply.gpu().empty()) {
    const Result<bool> moved =
        co_await receive_through_window(setting_.carrier.copier(transfer.destination.device), call,
                                        reply.gpu(), transfer.destination.view);
    if (!moved.ok()) co_return moved.status();
    transfer.through_window = *moved;
  }
  if (!transfer.through_window) {
    status =
        co_await setting_.carrier.receive(incoming, transfer.destination, peer.ticket.incarnation);
  }
  if (!status.ok()) co_return status;
  const Status returned = co_await incoming.close();
  call.finished = returned.ok();
  co_return status;
}

}  // namespace opchain::daemon
