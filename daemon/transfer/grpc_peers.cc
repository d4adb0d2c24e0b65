#include "daemon/transfer/grpc_peers.h"

#include <cstring>

#include "core/limits.h"
#include "daemon/transfer/carrier.h"
#include "opchain/v1/worker.grpc.pb.h"
#include "proto/channel.h"
#include "proto/convert.h"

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

  grpc::ClientContext context;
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
    transfer_->context.TryCancel();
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

std::unique_ptr<Download> GrpcPeers::download(const Peer& peer, std::function<void()> changed) {
  auto transfer = std::make_shared<Transfer>();
  transfer->changed = std::move(changed);
  run(transfer, peer);
  return std::make_unique<Handle>(std::move(transfer));
}

Result<std::shared_ptr<grpc::Channel>> GrpcPeers::channel_to(const std::string& address) {
  if (const auto found = channels_.find(address); found != channels_.end()) return found->second;
  const Result<Address> parsed = parse_address(address);
  if (!parsed.ok()) return parsed.status();
  if (channels_.size() >= Limits::kMaxPeerChannels) channels_.erase(channels_.begin());
  return channels_[address] = wire::dial(*parsed, liveness_);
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

wire::Detached GrpcPeers::run(std::shared_ptr<Transfer> transfer, Peer peer) {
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
  const auto reader = stub.AsyncFetch(&transfer->context, request, loop_.queue(), step.begin());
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
  if (!status.ok()) transfer->context.TryCancel();
  grpc::Status ending;
  reader->Finish(&ending, step.begin());
  co_await step;

  const bool complete = transfer->spec && transfer->received == transfer->spec->bytes();
  if (status.ok() && !complete) {
    // A channel that has failed backs off, and would refuse the source even when it is back.
    channels_.erase(peer.address);
    const Status cause = ending.ok() ? invalid("it sent too few bytes")
                                     : wire::call_status(ending, transfer->context, peer.address);
    const char* const hint =
        transfer->spec || cause.details().id != 0
            ? ""
            : "; if other workers reach it at another address, set its `advertise`";
    status = Status(ErrorDetails{cause.code(),
                                 fmt::format("the transfer failed: {}{}", cause.message(), hint),
                                 "", peer.address});
  }
  transfer->outcome = status;
  transfer->notify();
  --calls_;
}

}  // namespace opchain::daemon
