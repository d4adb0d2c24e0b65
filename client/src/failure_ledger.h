// Which of a job's failures its program has seen. Thread-safe.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <deque>
#include <list>
#include <mutex>
#include <vector>

#include "core/status.h"

namespace opchain::detail {

// A failure is known by its id, however many ops and workers it has spread to.
class FailureLedger {
 public:
  // `scope` is that of the op that it reached, or 0.
  void report(const Status& failure, std::uint64_t scope);
  void mark_seen(std::uint64_t id);

  bool unseen(std::uint64_t id) const;
  // For a side effect that may overtake the report of a failure which was seen on another worker.
  std::vector<std::uint64_t> recently_seen() const;

  // One error for all unseen failures, or for those that reached `scope` unless it is 0. They are
  // seen from here on.
  Status take(std::uint64_t scope);

 private:
  struct Entry {
    Status failure;
    absl::flat_hash_set<std::uint64_t> scopes;
  };

  void mark_seen_locked(std::uint64_t id);

  mutable std::mutex mutex_;
  std::list<Entry> unseen_;
  absl::flat_hash_map<std::uint64_t, std::list<Entry>::iterator> unseen_by_id_;
  // Whether there have been more than `unseen_` could hold.
  bool overflowed_ = false;
  // The latest, oldest first.
  std::deque<std::uint64_t> seen_;
  absl::flat_hash_set<std::uint64_t> seen_ids_;
};

// Gives a failure that arose in the client the id that the ledger needs.
Status identified(const Status& failure);

}  // namespace opchain::detail
