#include "daemon/runtime/ops/launch.h"

namespace opchain::daemon {

// A small copy goes on the chain's stream, where one to the device waits for nothing.
std::optional<Status> begin_work(Op& op, const Crossing& crossing, Event& done) {
  const auto& [source, destination] = crossing;
  const TensorView& from = source.view;
  if (from.size() == 0) return Status();
  Worker& worker = op.session.worker();
  if (!op.posted && from.bytes() <= Limits::kMaxInlineFetchBytes) {
    if (worker.places()[destination.device].on_host) {
      return stream_for(op, source.device)
          .read({from, 0, from.size(), destination.view.data, op.abandoned}, done);
    }
    if (worker.places()[source.device].on_host && from.dense()) {
      return stream_for(op, destination.device)
          .write({{from.data, from.bytes()}, destination.view.data, op.abandoned}, done);
    }
  }
  worker.peers().copy(source, destination, op.abandoned, done);
  return std::nullopt;
}

std::optional<Status> begin_work(Op& op, const Settling& settling, Event& done) {
  const HeldTensor& tensor = settling.tensor;
  return op.session.worker().places()[tensor.device].device->settle(
      tensor.storage->data(), settling.access, op.abandoned, done);
}

}  // namespace opchain::daemon
