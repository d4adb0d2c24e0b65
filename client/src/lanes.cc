#include "client/src/lanes.h"

#include "core/limits.h"

namespace opchain::detail {

void Lane::catch_up(const FailureLedger& ledger) {
  while (!failures.empty() &&
         (failures.size() > Limits::kMaxTrackedFailures || !ledger.unseen(failures.front().id))) {
    seen_through = failures.front().serial;
    failures.pop_front();
  }
}

Lanes::Lanes(const v1::Terms& terms, std::size_t devices)
    : chain_window_{terms.chain_ops(), terms.chain_bytes()},
      session_window_{terms.session_ops(), terms.session_bytes()},
      devices_(devices) {
  named_[0] = &unchained_;
}

Lane* Lanes::search(std::uint64_t owner) {
  const auto found = owned_.find(owner);
  if (found == owned_.end()) return nullptr;
  latest_owner_ = owner;
  return latest_lanes_ = found->second.data();
}

Lane* Lanes::open(std::uint64_t owner) {
  return owned_.try_emplace(owner, devices_).first->second.data();
}

std::vector<std::uint64_t> Lanes::close(std::uint64_t owner) {
  std::vector<std::uint64_t> tails;
  for (const Lane& lane : owned_[owner]) {
    if (lane.tail == 0) continue;
    tails.push_back(lane.tail);
    named_.erase(lane.name);
  }
  owned_.erase(owner);
  latest_owner_ = 0;
  return tails;
}

void Lanes::refund(const v1::Credit& credit) {
  spent_.ops -= credit.ops();
  spent_.bytes -= credit.bytes();
  if (const auto found = named_.find(credit.chain()); found != named_.end()) {
    found->second->spent.ops -= credit.ops();
    found->second->spent.bytes -= credit.bytes();
  }
}

void Lanes::note(const v1::Failure& failure, const FailureLedger& ledger) {
  const auto found = named_.find(failure.chain());
  if (found == named_.end() || failure.chain() == 0 || failure.serial() == 0) return;
  found->second->failures.push_back({failure.serial(), failure.error().id()});
  found->second->catch_up(ledger);
}

}  // namespace opchain::detail
