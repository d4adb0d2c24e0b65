#include "daemon/transfer/grpc_peers.h"

#include <cstring>

#include "core/limits.h"
#include "daemon/transfer/carrier.h"
#include "opchain/v1/worker.grpc.pb.h"
#include "proto/channel.h"
#include "proto/convert.h"
#include "proto/refusal.h"

namespace opchain::daemon {

// Shared by the op's handle and the call, either of which may end first.
struct GrpcPeers::Transfer {
  void notify() const {
    if (changed) changed();
  }

  // The peer is trusted no more than a client.
  Status take_header(const v1::Chunk& chunk) {
    const Result<TensorSpec> decoded = wire::decode(chunk.spec());
    if (!decoded.ok()) return decoded.status();
    spec = *decoded;
    placed.begin();
    notify();
    return {};
  }

  // Of the latest attempt.
  std::shared_ptr<grpc::ClientContext> context;
  bool asked_before = false;
  // Empty once the handle is gone.
  std::function<void()> changed;
  std::optional<TensorSpec> spec;
  std::optional<Status> outcome;
  // Pending from the header until the op has found memory, or has gone.
  wire::Step placed;
  // Without storage until then, and once the op has gone.
  HeldTensor destination;
  std::atomic<bool> abandoned = false;
  std::size_t received = 0;
};

class GrpcPeers::Handle final : public Download {
 public:
  explicit Handle(std::shared_ptr<Transfer> transfer) : transfer_(std::move(transfer)) {}
  ~Handle() override {
    transfer_->changed = nullptr;
    if (transfer_->outcome) return;
    transfer_->abandoned = true;
    transfer_->context->TryCancel();
    place({});
  }

  const std::optional<TensorSpec>& spec() const override { return transfer_->spec; }
  const std::optional<Status>& outcome() const override { return transfer_->outcome; }
  void receive_into(const HeldTensor& destination) override { place(destination); }

 private:
  void place(const HeldTensor& destination) {
    transfer_->destination = destination;
    transfer_->placed.complete(true);
  }

  std::shared_ptr<Transfer> transfer_;
};

std::unique_ptr<Download> GrpcPeers::download(const Peer& peer, std::function<void()> changed,
                                              bool asked_before) {
  auto transfer = std::make_shared<Transfer>();
  transfer->asked_before = asked_before;
  transfer->changed = std::move(changed);
  run(transfer, peer);
  return std::make_unique<Handle>(std::move(transfer));
}

Result<std::shared_ptr<grpc::Channel>> GrpcPeers::channel_to(const std::string& address) {
  if (tls_ != nullptr && std::exchange(tls_files_, tls_->files()) != tls_->files())
    channels_.clear();
  if (!sweep_timer_.pending()) sweep_later();
  if (const auto found = channels_.find(address); found != channels_.end()) {
    found->second.last_use = loop_.now();
    return found->second.channel;
  }
  const Result<Address> parsed = parse_address(address);
  if (!parsed.ok()) return parsed.status();
  if (channels_.size() >= Limits::kMaxPeerChannels) channels_.erase(channels_.begin());
  return (channels_[address] = {wire::dial(*parsed, tls_, liveness_), loop_.now()}).channel;
}

// Or else a connection to every worker that was ever a source would stay open. gRPC's own idle
// timeout leaves some open. A transfer under way has its own hold on its channel.
void GrpcPeers::sweep_later() {
  sweep_timer_.set(loop_, loop_.now() + liveness_, [this] {
    const Time oldest = loop_.now() - (2 * liveness_);
    absl::erase_if(channels_, [&](const auto& entry) { return entry.second.last_use < oldest; });
    if (!channels_.empty()) sweep_later();
  });
}

wire::Async<Status> GrpcPeers::take_data(Transfer& transfer, std::string& data) {
  if (data.size() > transfer.spec->bytes() - transfer.received) {
    co_return invalid("the source sent too many bytes");
  }
  // The op may go while the bytes are on their way to the device.
  const HeldTensor destination = transfer.destination;
  if (destination.storage == nullptr || data.empty()) co_return Status();
  std::byte* const out = destination.view.data + transfer.received;
  const std::span bytes = std::as_writable_bytes(std::span(data));
  if (destination.view.dtype == DType::kBool) normalize_bools(bytes);
  transfer.received += bytes.size();
  if (!carrier_.stages(destination.device)) {
    std::memcpy(out, bytes.data(), bytes.size());
    co_return Status();
  }
  // As bytes, since a chunk may end within an element.
  const TensorView host = dense_view({DType::kUInt8, Dims(1, std::ssize(bytes))}, bytes.data());
  const Status status = co_await carrier_.write(host, destination.device, out, transfer.abandoned);
  co_await wire::GoTo(loop_);
  co_return status;
}

wire::Async<Status> GrpcPeers::explain(const Transfer& transfer, const std::string& address,
                                       Status cause, bool was_prompt) {
  const char* hint = "";
  if (transfer.asked_before && cause.code() == ErrorCode::kPermissionDenied) {
    co_return Status(ErrorDetails{
        ErrorCode::kWorkerLost,
        fmt::format("the transfer from worker {} failed: its connection broke", address), "",
        address});
  }
  if (!transfer.spec && cause.details().id == 0) {
    Status refusal;
    // A refusal is prompt, and a silent source has had its time.
    if (was_prompt && !transfer.abandoned) {
      refusal = co_await wire::find_refusal(reactor_, *parse_address(address), tls_);
      co_await wire::GoTo(loop_);
    }
    if (refusal.ok()) {
      hint = "; if other workers reach it at another address, set its `advertise`";
    } else {
      cause = refusal;
    }
  }
  co_return Status(ErrorDetails{
      cause.code(), fmt::format("the transfer failed: {}{}", cause.message(), hint), "", address});
}

wire::Detached GrpcPeers::run(std::shared_ptr<Transfer> transfer, Peer peer) {
  const bool was_kept = channels_.contains(peer.address);
  const Time start = loop_.now();
  const Result<std::shared_ptr<grpc::Channel>> channel = channel_to(peer.address);
  if (!channel.ok()) {
    transfer->outcome = channel.status();
    co_return;
  }

  // The ticket is the only credential: the address is the client's word, so no token goes there.
  ++calls_;
  v1::FetchRequest request;
  wire::encode(peer.ticket, *request.mutable_ticket());
  v1::Worker::Stub stub(*channel);
  wire::Step step;
  const auto context = transfer->context = std::make_shared<grpc::ClientContext>();
  const auto reader = stub.AsyncFetch(context.get(), request, loop_.queue(), step.begin());
  co_await step;

  Status status;
  v1::Chunk chunk;
  while (status.ok()) {
    reader->Read(&chunk, step.begin());
    const bool arrived = co_await step;
    if (!arrived) break;
    if (chunk.has_error()) {
      status = wire::decode(chunk.error());
    } else if (!transfer->spec) {
      status = transfer->take_header(chunk);
      if (transfer->changed) co_await transfer->placed;
    }
    if (status.ok()) status = co_await take_data(*transfer, *chunk.mutable_data());
  }
  transfer->destination.storage = nullptr;
  if (!status.ok()) context->TryCancel();
  grpc::Status ending;
  reader->Finish(&ending, step.begin());
  co_await step;

  const bool complete = transfer->spec && transfer->received == transfer->spec->bytes();
  if (status.ok() && !complete) {
    // A channel that has failed backs off, and would refuse the source even when it is back. Any
    // other stays, as gRPC would never close a connection that it is still making.
    const auto kept = channels_.find(peer.address);
    if (!transfer->abandoned && kept != channels_.end() && kept->second.channel == *channel) {
      channels_.erase(kept);
    }
    const Status cause = ending.ok() ? invalid("it sent too few bytes")
                                     : wire::call_status(ending, *context, peer.address);
    const bool was_prompt = loop_.now() - start < liveness_ / 2;
    // A connection that has died while idle shows it only now, and at once.
    if (was_kept && ending.error_code() == grpc::UNAVAILABLE && !transfer->spec &&
        !transfer->abandoned && was_prompt) {
      transfer->asked_before = true;
      --calls_;
      run(transfer, peer);
      co_return;
    }
    status = co_await explain(*transfer, peer.address, cause, was_prompt);
  }
  transfer->outcome = status;
  transfer->notify();
  --calls_;
}

}  // namespace opchain::daemon
