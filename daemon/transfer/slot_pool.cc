#include "daemon/transfer/slot_pool.h"

#include <algorithm>

namespace opchain::daemon {
namespace {

constexpr std::size_t kSlotAlignment = 64;

}  // namespace

// In one block, as each call to pin memory may hold up the whole device.
Status SlotPool::allocate(Copier& copier) {
  if (memory_ != nullptr) return {};
  const std::size_t stride = (slot_bytes_ + kSlotAlignment - 1) / kSlotAlignment * kSlotAlignment;
  memory_ = copier.allocate_pinned(slots_ * stride);
  if (memory_ == nullptr) {
    return failure(ErrorCode::kOutOfMemory,
                   "the system refused {} bytes of pinned memory for staging", slots_ * stride);
  }
  for (std::size_t slot = 0; slot < slots_; ++slot)
    free_.push_back(memory_.get() + (slot * stride));
  return {};
}

void SlotPool::request(Claim claim, Grant grant) {
  const bool added = peers_[claim.peer].waiting.emplace(claim.order, std::move(grant)).second;
  check_invariant(added, "a transfer waits for one slot at a time");
}

void SlotPool::withdraw(Claim claim) {
  peers_.at(claim.peer).waiting.erase(claim.order);
  forget_if_idle(claim.peer);
}

void SlotPool::release(Claim claim, std::byte* slot) {
  free_.push_back(slot);
  --peers_.at(claim.peer).held;
  forget_if_idle(claim.peer);
}

void SlotPool::serve() {
  while (!free_.empty()) {
    Peer* peer = next_in_line();
    if (peer == nullptr) return;
    const auto oldest = peer->waiting.extract(peer->waiting.begin());
    std::byte* slot = free_.back();
    free_.pop_back();
    ++peer->held;
    oldest.mapped()(slot);
  }
}

SlotPool::Peer* SlotPool::next_in_line() {
  const std::size_t share = std::max<std::size_t>(slots_ / 2, 1);
  Peer* next = nullptr;
  for (auto& [name, peer] : peers_) {
    if (peer.waiting.empty() || peer.held == share) continue;
    if (next == nullptr || peer.waiting.begin()->first < next->waiting.begin()->first) next = &peer;
  }
  return next;
}

void SlotPool::forget_if_idle(std::uint64_t peer) {
  const auto found = peers_.find(peer);
  if (found->second.held == 0 && found->second.waiting.empty()) peers_.erase(found);
}

}  // namespace opchain::daemon
