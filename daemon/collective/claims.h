// The messages that recvs have given up on, which no later recv is to get.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <optional>

#include "core/status.h"

namespace opchain::daemon {

// A claim's message may never be sent, so the oldest claims make way for new ones.
class Claims {
 public:
  static constexpr std::uint32_t kAll = UINT32_MAX;

  struct Wanted {
    // Either a send's scope or its Turn::call, and the other is 0.
    std::uint64_t scope;
    std::uint32_t call;
    std::int64_t tag;
    // A rank, or Part::kAnyRank.
    std::int32_t source;

    bool operator==(const Wanted&) const = default;
    template <class Hash>
    friend Hash AbslHashValue(Hash hash, const Wanted& wanted) {
      return Hash::combine(std::move(hash), wanted.scope, wanted.call, wanted.tag, wanted.source);
    }
  };

  // `count` may be kAll. `place` is the recv's in the order of recvs, and `why` is for the sends.
  void add(const Wanted& wanted, std::uint32_t count, std::uint64_t place, const Status& why);
  // Uses up a claim on a message from a certain rank, if there is one before that place, and gives
  // its reason.
  std::optional<Status> redeem(Wanted message, std::uint64_t before);

 private:
  struct Claim {
    std::uint32_t count = 0;
    std::uint64_t place = UINT64_MAX;
    Status why;
  };

  // The newer first.
  std::array<absl::flat_hash_map<Wanted, Claim>, 2> generations_;
};

}  // namespace opchain::daemon
