// Moves tensors between a device's memory and the network, in chunks, through pinned slots.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

#include "core/limits.h"
#include "core/loop.h"
#include "daemon/devices/device.h"
#include "daemon/transfer/slot_pool.h"
#include "daemon/transfer/wire.h"

namespace opchain::daemon {

// Used on the loop's thread only. One chunk of a transfer is copied while another is on the wire.
//
// Workers that stage to each other can't deadlock, whatever their options. Each direction has its
// own slots. A receiver takes one only for bytes that have begun to arrive, and a sender that has
// begun is first in line for each slot that it returns. So no receiving slot waits for a sending
// slot, and a sending slot waits only for receiving ones, provided that the other end doesn't put
// off its receive() until some later send has ended.
class Staging {
 public:
  struct Options {
    std::size_t slots = Limits::kStagingSlots;           // For each direction; at least 1.
    std::size_t slot_bytes = Limits::kStagingSlotBytes;  // At least one element of any dtype.
  };

  // A direction's pinned memory is allocated on first use. A refusal fails that transfer with
  // kOutOfMemory, and the next one asks again.
  Staging(Loop& loop, std::unique_ptr<Copier> copier, Options options);
  // Needs idle(), which holds within the last `done`.
  ~Staging();

  // `peer` names the other end, whose transfers hold at most half of a direction's slots. `done` is
  // called exactly once, on the loop, never within the call, and only once nothing uses the wire or
  // the tensor's memory any more. Until then the wire takes no other transfer. Transfers on
  // different wires end in any order.
  //
  // The first failure severs the wire and is what `done` gets. An empty tensor uses no slot and
  // makes no call on the wire.

  // Any strides. The wire gets the elements from `first` to `end`, or all, in row-major order.
  void send(TensorView source, std::int64_t first, std::int64_t end, Wire& wire, std::uint64_t peer,
            Wire::Done done);
  void send(const TensorView& source, Wire& wire, std::uint64_t peer, Wire::Done done) {
    send(source, 0, source.size(), wire, peer, std::move(done));
  }
  // Dense. Bool bytes are normalised before they reach the device.
  void receive(TensorView destination, Wire& wire, std::uint64_t peer, Wire::Done done);

  // Severs the wire. If it has a transfer that hasn't failed already, that ends with kCancelled,
  // even while it waits for a slot.
  void cancel(Wire& wire);

  Copier& copier() const { return *copier_; }
  bool idle() const { return transfers_.empty(); }
  // In both directions together.
  std::size_t slots_in_use() const { return sending_.in_use() + receiving_.in_use(); }

 private:
  class Transfer;
  enum class Direction : bool { kSend, kReceive };

  void start(Direction direction, TensorView tensor, std::int64_t first, std::int64_t end,
             Wire& wire, std::uint64_t peer, Wire::Done done);

  Loop& loop_;
  std::unique_ptr<Copier> copier_;
  std::size_t slot_bytes_;
  SlotPool sending_;
  SlotPool receiving_;
  std::uint64_t next_order_ = 0;
  std::map<const Wire*, std::unique_ptr<Transfer>> transfers_;
};

}  // namespace opchain::daemon
