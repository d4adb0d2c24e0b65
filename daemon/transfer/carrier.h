// Moves a tensor's bytes between its device and a conversation: directly if it is in host memory,
// and otherwise through that device's staging slots.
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

  // `peer` tells the other ends apart, so that none takes all slots.
  wire::Async<Status> send(wire::Conversation& conversation, const HeldTensor& source,
                           std::int64_t first, std::int64_t end, std::uint64_t peer);
  wire::Async<Status> receive(wire::Incoming& incoming, const HeldTensor& destination,
                              std::uint64_t peer);
  // Severs its pipe, which ends a transfer over it even while that waits for a slot.
  void cancel(wire::Conversation& conversation);

 private:
  class StagedWire;

  std::vector<std::unique_ptr<Staging>> stagings_;
  std::map<const wire::Conversation*, StagedWire*> staged_;
};

}  // namespace opchain::daemon
