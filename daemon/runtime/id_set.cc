#include "daemon/runtime/id_set.h"

#include <algorithm>

namespace opchain::daemon {

bool IdSet::search(Id id) const {
  const auto run = std::ranges::lower_bound(runs_, id, {}, &Run::last);
  return run != runs_.end() && run->first <= id;
}

void IdSet::insert_elsewhere(Id id) {
  if (search(id)) return;
  const auto next = std::ranges::lower_bound(runs_, id, {}, &Run::last);
  const bool joins_previous = next != runs_.begin() && std::prev(next)->last + 1 == id;
  const bool joins_next = next != runs_.end() && next->first == id + 1;
  if (joins_previous) {
    std::prev(next)->last = joins_next ? next->last : id;
    if (joins_next) runs_.erase(next);
  } else if (joins_next) {
    next->first = id;
  } else {
    runs_.insert(next, {id, id});
  }
  if (runs_.size() > max_runs_) {
    runs_[1].first = runs_[0].first;
    runs_.erase(runs_.begin());
  }
}

}  // namespace opchain::daemon
