#include "daemon/transfer/carrier.h"

#include "daemon/transfer/arrival.h"

namespace opchain::daemon {
namespace {

// What is checked at once for bytes that are no bools, while it is still in the cache.
constexpr std::size_t kBoolPieceBytes = 256 * kKiB;

wire::Detached then(Loop& loop, wire::Async<Status> call, Wire::Done done) {
  co_await wire::GoTo(loop);
  const Status status = co_await call;
  done(status);
}

}  // namespace

class Carrier::StagedWire final : public Wire {
 public:
  // `incoming` is null for a send.
  StagedWire(Carrier& carrier, Staging& staging, wire::Conversation& conversation,
             wire::Incoming* incoming)
      : staging(staging),
        ended(conversation.reactor()),
        carrier_(carrier),
        conversation_(conversation),
        incoming_(incoming) {
    carrier_.staged_[&conversation_] = this;
  }
  ~StagedWire() { carrier_.staged_.erase(&conversation_); }

  void write(std::span<const std::byte> bytes, Done done) override {
    then(conversation_.reactor(), conversation_.write(bytes), std::move(done));
  }
  void read(std::span<std::byte> bytes, Done done) override {
    then(conversation_.reactor(), incoming_->read(bytes), std::move(done));
  }
  void await_sender(Done done) override {
    then(conversation_.reactor(), incoming_->await_sender(), std::move(done));
  }
  void sever() override { conversation_.pipe().sever(); }

  Staging& staging;
  Arrival ended;

 private:
  Carrier& carrier_;
  wire::Conversation& conversation_;
  wire::Incoming* incoming_;
};

Carrier::Carrier(wire::Reactor& reactor, std::span<const std::unique_ptr<Device>> devices)
    : reactor_(reactor) {
  for (const std::unique_ptr<Device>& device : devices) {
    devices_.push_back(device.get());
    std::unique_ptr<Copier> copier = device->make_copier();
    stagings_.push_back(
        copier ? std::make_unique<Staging>(reactor, std::move(copier), Staging::Options())
               : nullptr);
  }
}

bool Carrier::takes_windows() const {
  return std::ranges::any_of(stagings_, [](const std::unique_ptr<Staging>& staging) {
    return staging != nullptr && !staging->copier().identity().empty();
  });
}

wire::Async<Status> Carrier::send(wire::Conversation& conversation, const HeldTensor& source,
                                  std::int64_t first, std::int64_t end, std::uint64_t peer) {
  if (!stages(source.device))
    co_return co_await conversation.write_elements(source.view, first, end);
  StagedWire wire(*this, *stagings_[source.device], conversation, nullptr);
  wire.staging.send(source.view, first, end, wire, peer, wire.ended.callback());
  co_return co_await wire.ended.wait();
}

wire::Async<Status> Carrier::receive(wire::Incoming& incoming, const HeldTensor& destination,
                                     std::uint64_t peer) {
  if (stages(destination.device)) {
    StagedWire wire(*this, *stagings_[destination.device], incoming.conversation(), &incoming);
    wire.staging.receive(destination.view, wire, peer, wire.ended.callback());
    co_return co_await wire.ended.wait();
  }
  std::span<std::byte> rest(destination.view.data, destination.view.bytes());
  if (destination.view.dtype != DType::kBool) co_return co_await incoming.read(rest);
  Status status;
  while (status.ok() && !rest.empty()) {
    const std::span<std::byte> piece = rest.first(std::min(rest.size(), kBoolPieceBytes));
    status = co_await incoming.read(piece);
    normalize_bools(piece);
    rest = rest.subspan(piece.size());
    co_await wire::GoTo(incoming.conversation().reactor());
  }
  co_return status;
}

void Carrier::cancel(wire::Conversation& conversation) {
  conversation.pipe().sever();
  if (const auto found = staged_.find(&conversation); found != staged_.end()) {
    found->second->staging.cancel(*found->second);
  }
}

}  // namespace opchain::daemon
