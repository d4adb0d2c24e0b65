// The pinned slots of one direction, and who gets the next.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "daemon/devices/device.h"

namespace opchain::daemon {

// A free slot goes to the oldest claim whose peer holds less than its share: half of the slots, or
// the only one. So later claims can't starve an earlier one, nor a stalled peer the others.
class SlotPool {
 public:
  struct Claim {
    std::uint64_t peer = 0;
    std::uint64_t order = 0;  // Lower is older. No two waiting claims have the same.
  };
  using Grant = std::function<void(std::byte* slot)>;

  SlotPool(std::size_t slots, std::size_t slot_bytes) : slots_(slots), slot_bytes_(slot_bytes) {}

  // Must have succeeded before a request. It does nothing from then on.
  Status allocate(Copier& copier);

  // These only keep the books, so that a transfer can return a slot and ask for the next before a
  // younger one is served.
  void request(Claim claim, Grant grant);
  void withdraw(Claim claim);
  void release(Claim claim, std::byte* slot);

  // Grants all that it can. A grant may call the three above.
  void serve();

  std::size_t in_use() const { return memory_ == nullptr ? 0 : slots_ - free_.size(); }

 private:
  struct Peer {
    std::size_t held = 0;
    std::map<std::uint64_t, Grant> waiting;  // By order.
  };

  Peer* next_in_line();
  void forget_if_idle(std::uint64_t peer);

  std::size_t slots_;
  std::size_t slot_bytes_;
  std::shared_ptr<std::byte> memory_;
  std::vector<std::byte*> free_;
  std::map<std::uint64_t, Peer> peers_;
};

}  // namespace opchain::daemon
