// Carrier's copies within the worker.
#include "daemon/transfer/arrival.h"
#include "daemon/transfer/carrier.h"

namespace opchain::daemon {
namespace {

// The worker itself, as one of the peers that share the slots.
constexpr std::uint64_t kSelf = 0;
// What goes from GPU to GPU before other copies get a turn.
constexpr std::size_t kPeerPieceBytes = 256 * kMiB;
constexpr std::chrono::milliseconds kWatchPeriod{2};

Status cancelled() { return failure(ErrorCode::kCancelled, "the copy was cancelled"); }

// Host memory as the other end of a staged transfer, which it cancels once that is abandoned.
class MemoryWire final : public Wire {
 public:
  // A send fills `host`, which is then dense.
  MemoryWire(Loop& loop, Staging& staging, const TensorView& host,
             const std::atomic<bool>& abandoned)
      : ended(loop), loop_(loop), staging_(staging), host_(host), abandoned_(abandoned) {
    watch();
  }

  void write(std::span<const std::byte> bytes, Done done) override {
    std::ranges::copy(bytes, host_.data + std::exchange(position_, position_ + bytes.size()));
    answer(std::move(done));
  }
  void read(std::span<std::byte> bytes, Done done) override {
    const std::size_t item = item_size(host_.dtype);
    copy_elements(host_, position_ / item, bytes.size() / item, bytes.data());
    position_ += bytes.size();
    answer(std::move(done));
  }
  void await_sender(Done done) override { answer(std::move(done)); }
  void sever() override { severed_ = true; }

  Arrival ended;

 private:
  void answer(Done done) {
    loop_.post([this, done = std::move(done)] { done(severed_ ? cancelled() : Status()); });
  }
  // By the clock, as no call comes while the transfer waits for a slot.
  void watch() {
    timer_.set(loop_, loop_.now() + kWatchPeriod, [this] {
      if (abandoned_) return staging_.cancel(*this);
      watch();
    });
  }

  Loop& loop_;
  Staging& staging_;
  const TensorView& host_;
  const std::atomic<bool>& abandoned_;
  std::size_t position_ = 0;
  bool severed_ = false;
  Timer timer_;
};

}  // namespace

wire::Async<Status> Carrier::settle(std::uint32_t device, const std::byte* data, Access access,
                                    const std::atomic<bool>& abandoned) {
  Arrival settled(reactor_);
  std::optional<Status> status = devices_[device]->settle(data, access, abandoned, settled);
  if (!status) status = co_await settled.wait();
  // A wait that is abandoned ends with any status.
  co_return abandoned ? cancelled() : *status;
}

wire::Async<Status> Carrier::read(std::uint32_t device, const TensorView& source,
                                  std::int64_t first, std::int64_t count, std::byte* host,
                                  const std::atomic<bool>& abandoned) {
  co_await wire::GoTo(reactor_);
  if (count == 0) co_return Status();
  const Status status = co_await settle(device, source.data, Access::kRead, abandoned);
  if (!status.ok()) co_return status;
  const TensorView out = dense_view({source.dtype, Dims(1, count)}, host);
  MemoryWire wire(reactor_, *stagings_[device], out, abandoned);
  stagings_[device]->send(source, first, first + count, wire, kSelf, wire.ended.callback());
  co_return co_await wire.ended.wait();
}

wire::Async<Status> Carrier::write(const TensorView& host, std::uint32_t device,
                                   std::byte* destination, const std::atomic<bool>& abandoned) {
  co_await wire::GoTo(reactor_);
  if (host.size() == 0) co_return Status();
  const Status status = co_await settle(device, destination, Access::kWrite, abandoned);
  if (!status.ok()) co_return status;
  MemoryWire wire(reactor_, *stagings_[device], host, abandoned);
  stagings_[device]->receive(dense_view(host, destination), wire, kSelf, wire.ended.callback());
  co_return co_await wire.ended.wait();
}

wire::Async<Status> Carrier::copy(const HeldTensor& source, const HeldTensor& destination,
                                  const std::atomic<bool>& abandoned) {
  const TensorView& from = source.view;
  std::byte* const to = destination.view.data;
  const auto on_host = [&](std::uint32_t device) {
    return devices_[device]->own_memory_bytes() == 0;
  };
  if (on_host(destination.device) && stages(source.device)) {
    co_return co_await read(source.device, from, 0, from.size(), to, abandoned);
  }
  if (on_host(source.device) && stages(destination.device)) {
    co_return co_await write(from, destination.device, to, abandoned);
  }

  co_await wire::GoTo(reactor_);
  if (from.size() == 0) co_return Status();
  if (!stages(source.device) || !stages(destination.device)) {
    co_return invalid("these devices can't copy to each other");
  }
  Status status = co_await settle(source.device, from.data, Access::kRead, abandoned);
  if (status.ok()) status = co_await settle(destination.device, to, Access::kWrite, abandoned);
  const std::size_t item = item_size(from.dtype);
  const auto fit = static_cast<std::int64_t>(kPeerPieceBytes / item);
  for (std::int64_t first = 0; status.ok() && first < from.size(); first += fit) {
    if (abandoned) co_return cancelled();
    Arrival copied(reactor_);
    copier(source.device)
        ->across(from, first, std::min(fit, from.size() - first), *copier(destination.device),
                 to + (first * item), copied);
    status = co_await copied.wait();
  }
  co_return status;
}

}  // namespace opchain::daemon
