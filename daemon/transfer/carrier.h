// Moves a tensor's bytes between its device and a conversation, host memory or another device:
// directly if the host can address it, and otherwise through that device's staging slots.
#pragma once

#include "daemon/runtime/object.h"
#include "daemon/transfer/staging.h"
#include "proto/bulk/conversation.h"

namespace opchain::daemon {

// Its coroutines run on the reactor's thread, while their caller holds the tensor.
class Carrier {
 public:
  Carrier(wire::Reactor& reactor, std::span<const std::unique_ptr<Device>> devices);

  // From any thread.
  bool stages(std::uint32_t device) const { return stagings_[device] != nullptr; }
  // Null unless it stages.
  Copier* copier(std::uint32_t device) const {
    return stages(device) ? &stagings_[device]->copier() : nullptr;
  }
  // Whether any device can map windows.
  bool takes_windows() const;

  // The tensor has settled. `peer` tells the other ends apart, so that none takes all slots.
  wire::Async<Status> send(wire::Conversation& conversation, const HeldTensor& source,
                           std::int64_t first, std::int64_t end, std::uint64_t peer);
  wire::Async<Status> receive(wire::Incoming& incoming, const HeldTensor& destination,
                              std::uint64_t peer);
  // Severs its pipe, which ends a transfer over it even while that waits for a slot.
  void cancel(wire::Conversation& conversation);

  // These three may begin on any thread, and end on the reactor's. They settle the buffers
  // themselves, and end soon once `abandoned` is set.

  // As copy_elements(), for a device that stages.
  wire::Async<Status> read(std::uint32_t device, const TensorView& source, std::int64_t first,
                           std::int64_t count, std::byte* host, const std::atomic<bool>& abandoned);
  // From host memory with any strides into a dense tensor, for a device that stages.
  wire::Async<Status> write(const TensorView& host, std::uint32_t device, std::byte* destination,
                            const std::atomic<bool>& abandoned);
  // As Peers::copy().
  wire::Async<Status> copy(const HeldTensor& source, const HeldTensor& destination,
                           const std::atomic<bool>& abandoned);

 private:
  class StagedWire;

  wire::Async<Status> settle(std::uint32_t device, const std::byte* data, Access access,
                             const std::atomic<bool>& abandoned);

  wire::Reactor& reactor_;
  std::vector<Device*> devices_;
  std::vector<std::unique_ptr<Staging>> stagings_;
  std::map<const wire::Conversation*, StagedWire*> staged_;
};

}  // namespace opchain::daemon
