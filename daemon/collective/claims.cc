#include "daemon/collective/claims.h"

#include <algorithm>

#include "core/ops/collective.h"

namespace opchain::daemon {
namespace {

// As many as a full chain of recvs leaves, if no two have the same tag.
constexpr std::size_t kClaimsPerGeneration = 8192;

}  // namespace

void Claims::add(const Wanted& wanted, std::uint32_t count, const Status& why) {
  auto& [newer, older] = generations_;
  if (newer.size() == kClaimsPerGeneration) older = std::exchange(newer, {});
  Claim& claim = newer[wanted];
  claim = {claim.count + std::min(count, kAll - claim.count), why};
}

std::optional<Status> Claims::redeem(Wanted message) {
  // A claim on any rank can still have another's message.
  for (const std::int32_t source : {message.source, Part::kAnyRank}) {
    message.source = source;
    for (auto& claims : generations_) {
      const auto found = claims.empty() ? claims.end() : claims.find(message);
      if (found == claims.end()) continue;
      Claim& claim = found->second;
      Status why = claim.why;
      if (claim.count != kAll && --claim.count == 0) claims.erase(found);
      return why;
    }
  }
  return std::nullopt;
}

}  // namespace opchain::daemon
