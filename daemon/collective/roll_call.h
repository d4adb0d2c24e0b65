// How the ranks of a group agree on each collective: every rank tells every other what it calls, or
// why it won't. That takes one step, and lets each name the rank that is absent or at odds.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>

#include "daemon/collective/frame.h"
#include "daemon/collective/meeting.h"
#include "daemon/runtime/id_set.h"

namespace opchain::daemon {

class RollCall final : private Matcher {
 public:
  explicit RollCall(Member& member) : member_(member) {}

  // As Group's.
  std::unique_ptr<Meeting> start(Contribution contribution, Waiter& waiter);
  void decline(Key key, const Status& error);
  Status begin_turn(std::uint64_t sequence);
  void end_turn(Key next, const Status& why, bool tell);

  // A kCall, kFail or kEnd.
  void take(std::uint32_t from, const Frame& frame, std::string_view body);
  // A rank has left, or the group has failed.
  void review_all();
  // What other ranks have said that this one hasn't used yet.
  std::size_t early_bytes() const { return early_bytes_; }

 private:
  // What the ranks have said of one collective. It lasts until this rank is done with that.
  struct Roll {
    // By rank. Empty if it hasn't called.
    absl::InlinedVector<std::string, 2> calls;
    std::uint32_t present = 0;
    Status failure;
    std::size_t bytes = 0;

    Meeting* meeting = nullptr;
    std::size_t signature_bytes = 0;
  };
  using Rolls = std::map<Key, Roll>;
  struct Ending {
    std::uint32_t step;
    Status why;
  };

  void dismiss(Meeting& meeting) override;
  std::vector<std::uint32_t> absent(const Meeting& meeting) const override;
  std::string awaited_by(const Meeting& meeting) const override;

  Rolls::iterator roll_for(Key key);
  Rolls::iterator erase(Rolls::iterator roll);
  void note_ending(std::uint32_t rank, Key key, const Status& why);
  void review(Roll& roll);
  Status obstacle(const Roll& roll) const;
  Status disagreement(const Roll& roll, std::uint32_t rank) const;

  Member& member_;
  Rolls rolls_;
  // By sequence number and rank.
  std::map<std::pair<std::uint64_t, std::uint32_t>, Ending> endings_;
  // Past the bound, the oldest gap in these counts as used, and a call in it fails.
  IdSet begun_{Limits::kMaxIdIntervals};
  // Of the turns that have begun and not ended: the first step that isn't over.
  absl::flat_hash_map<std::uint64_t, std::uint32_t> open_;
  std::size_t early_bytes_ = 0;
};

}  // namespace opchain::daemon
