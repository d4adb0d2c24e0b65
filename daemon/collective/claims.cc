#include "daemon/collective/claims.h"

#include <algorithm>

#include "core/limits.h"
#include "core/ops/collective.h"

namespace opchain::daemon {

void Claims::add(const Wanted& wanted, std::uint32_t count, std::uint64_t place,
                 const Status& why) {
  auto& [newer, older] = generations_;
  if (newer.size() == Limits::kMaxClaims / 2) older = std::exchange(newer, {});
  Claim& claim = newer[wanted];
  claim = {claim.count + std::min(count, kAll - claim.count), std::min(claim.place, place), why};
}

std::optional<Status> Claims::redeem(Wanted message, std::uint64_t before) {
  // A claim on any rank can still have another's message.
  for (const std::int32_t source : {message.source, Part::kAnyRank}) {
    message.source = source;
    for (auto& claims : generations_) {
      const auto found = claims.empty() ? claims.end() : claims.find(message);
      if (found == claims.end() || found->second.place >= before) continue;
      Claim& claim = found->second;
      Status why = claim.why;
      if (claim.count != kAll) --claim.count;
      if (claim.count == 0) claims.erase(found);
      return why;
    }
  }
  return std::nullopt;
}

}  // namespace opchain::daemon
