// A Link's stream in shared memory. A thread that waits for a result reads the reports itself, so
// a round trip involves no other thread of the client.
#include "client/src/link.h"

namespace opchain::detail {

wire::Async<std::optional<RingOffer>> Link::offer_ring() {
  if (!bulk_.takes_rings() || !begin_transfer(true).ok()) co_return std::nullopt;
  co_await wire::GoTo(reactor_);
  std::optional<RingOffer> offer = co_await bulk_.offer_ring();
  co_await wire::GoTo(loop_);
  end_transfer();
  co_return offer;
}

void Link::write_ring() {
  while (ring_->flush()) {
    const std::optional<grpc::Slice> message = batcher_.next();
    if (!message) break;
    ring_->send({reinterpret_cast<const char*>(message->begin()), message->size()});
  }
  if (!writing_ && ring_->take_bell()) write_stream(grpc::Slice());
}

// If the ring makes no sense, the worker seems silent, and the heartbeat brings a new stream.
void Link::read_ring(wire::MessageRing& ring) {
  const std::lock_guard reading(reading_mutex_);
  while (true) {
    const Result<std::optional<std::string_view>> message = ring.receive();
    if (!message.ok()) break;
    if (const std::optional<std::string_view>& bytes = *message) {
      if (!ring_report_.ParseFromArray(bytes->data(), static_cast<int>(bytes->size()))) break;
      take(ring_report_);
    } else if (attendants_ > 0 || ring.stop_polling()) {
      break;
    }
  }
  if (!ring.owes_bell()) return;
  const std::lock_guard lock(mutex_);
  write();
}

std::shared_ptr<wire::MessageRing> Link::attend() {
  const std::lock_guard lock(mutex_);
  if (ring_ == nullptr || replies_.empty()) return nullptr;
  ++attendants_;
  ring_->start_polling();
  return ring_;
}

void Link::leave() {
  std::unique_lock lock(mutex_);
  --attendants_;
  // It may be a new one, whose bells were left off for this thread's sake.
  const std::shared_ptr<wire::MessageRing> ring = ring_;
  lock.unlock();
  if (ring != nullptr) read_ring(*ring);
}

}  // namespace opchain::detail
