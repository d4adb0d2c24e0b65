// The client's books on one session's chains: where each ends, and what it has spent.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <vector>

#include "client/src/failure_ledger.h"
#include "opchain/v1/worker.pb.h"

namespace opchain::detail {

struct Credits {
  std::uint64_t ops = 0;
  std::uint64_t bytes = 0;
};

// One chain. The ops that have no chain share a lane whose ids stay 0.
struct Lane {
  // Forgets the oldest failures for as long as they have been seen.
  void catch_up(const FailureLedger& ledger);

  std::uint64_t name = 0;
  std::uint64_t tail = 0;
  Credits spent;

  struct Failure {
    std::uint64_t serial;
    std::uint64_t id;
  };
  // Reported after `seen_through`.
  std::deque<Failure> failures;
  std::uint64_t seen_through = 0;
};

// Not thread-safe.
class Lanes {
 public:
  Lanes(const v1::Terms& terms, std::size_t devices);

  // An owner's lanes, by device. Null before open().
  Lane* find(std::uint64_t owner) { return owner == latest_owner_ ? latest_lanes_ : search(owner); }
  Lane* open(std::uint64_t owner);
  // Returns the chain ids to free.
  std::vector<std::uint64_t> close(std::uint64_t owner);
  Lane& unchained() { return unchained_; }

  bool has_credit(const Lane& lane) const {
    return lane.spent.ops < chain_window_.ops && lane.spent.bytes < chain_window_.bytes &&
           spent_.ops < session_window_.ops && spent_.bytes < session_window_.bytes;
  }
  void spend(Lane& lane, std::size_t bytes) {
    ++lane.spent.ops;
    lane.spent.bytes += bytes;
    ++spent_.ops;
    spent_.bytes += bytes;
  }
  void extend(Lane& lane, std::uint64_t out_chain) {
    if (std::exchange(lane.tail, out_chain) == 0) named_[lane.name = out_chain] = &lane;
  }

  void refund(const v1::Credit& credit);
  void note(const v1::Failure& failure, const FailureLedger& ledger);

 private:
  Lane* search(std::uint64_t owner);

  const Credits chain_window_;
  const Credits session_window_;
  const std::size_t devices_;
  Credits spent_;

  absl::flat_hash_map<std::uint64_t, std::vector<Lane>> owned_;
  absl::flat_hash_map<std::uint64_t, Lane*> named_;
  Lane unchained_;
  std::uint64_t latest_owner_ = 0;
  Lane* latest_lanes_ = nullptr;
};

}  // namespace opchain::detail
