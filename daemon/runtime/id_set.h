// The ids that a session has ever defined.
#pragma once

#include <cstdint>
#include <vector>

namespace opchain::daemon {

using Id = std::uint64_t;

// Ids are dense and mostly arrive in order, so runs of them are few. Past `max_runs` the oldest gap
// is closed, and its ids count as defined.
class IdSet {
 public:
  explicit IdSet(std::size_t max_runs) : max_runs_(max_runs) {}

  bool contains(Id id) const { return !runs_.empty() && id <= runs_.back().last && search(id); }

  void insert(Id id) {
    if (!runs_.empty() && id == runs_.back().last + 1) [[likely]] {
      runs_.back().last = id;
    } else {
      insert_elsewhere(id);
    }
  }

  std::size_t runs() const { return runs_.size(); }

 private:
  struct Run {
    Id first;
    Id last;
  };

  bool search(Id id) const;
  void insert_elsewhere(Id id);

  std::size_t max_runs_;
  std::vector<Run> runs_;
};

}  // namespace opchain::daemon
