#include "client/ctl/diagnosis/wait_graph.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <ranges>

#include "client/ctl/diagnosis/directory.h"

namespace opchain::ctl {
namespace {

// A chain holds a collective back for a moment only, and then lets it go whatever it waits for.
constexpr std::uint64_t kShortestDeadlockMs = 250;
constexpr std::size_t kNone = SIZE_MAX;

class WaitGraph {
 public:
  explicit WaitGraph(const Snapshot& snapshot)
      : directory_(snapshot), window_ms_(snapshot.window_ms), nodes_(directory_.waits().size()) {
    std::vector<std::size_t> unblocked;
    for (std::size_t wait = 0; wait < nodes_.size(); ++wait) {
      Directory::Dependencies needs = directory_.dependencies_of(wait);
      for (const std::size_t other : needs.waits) nodes_[other].waiters.push_back(wait);
      Node& node = nodes_[wait];
      node.awaited = std::move(needs.waits);
      node.last_resort = std::move(needs.last_resort);
      node.blockers = node.awaited.size();
      if (needs.needs_one) node.blockers = needs.causes.empty() ? 1 : 0;
      if (node.blockers == 0 || is_young(wait)) unblocked.push_back(wait);
      for (Cause& cause : needs.causes) add_root(wait, std::move(cause));
    }
    mark_live(std::move(unblocked));
    take_last_resorts();
    for (std::size_t wait = 0; wait < nodes_.size(); ++wait) {
      if (!nodes_[wait].live && nodes_[wait].visit == Visit::kNotYet) find_cycles(wait);
    }
    explain_young_cycles();
  }

  std::vector<Finding> findings() const {
    std::vector<Finding> all;
    all.reserve(roots_.size());
    for (const Root& root : roots_) all.push_back(trace_back(root));
    return all;
  }

 private:
  enum class Visit : std::uint8_t { kNotYet, kOpen, kDone };
  struct Node {
    std::vector<std::size_t> awaited;
    std::vector<std::size_t> waiters;
    std::optional<Cause> last_resort;
    // How many more of `awaited` must be live for it to be.
    std::size_t blockers = 0;
    // Whether it can end, once the causes that it leads to are gone.
    bool live = false;
    Visit visit = Visit::kNotYet;
    bool deadlocked = false;
  };
  struct Root {
    Cause cause;
    // Those that meet it directly. The first is the one that it speaks of.
    std::vector<std::size_t> waits = {};
    std::vector<Site> cycle = {};
    absl::flat_hash_set<std::string> lacks = {};
  };
  struct Step {
    std::size_t wait;
    std::size_t next;  // Among the steps, towards the root.
  };

  const Site& site(std::size_t wait) const { return directory_.waits()[wait]; }

  // Young waits may never have held at once.
  bool is_young(std::size_t wait) const {
    return site(wait).wait->age_ms() <= window_ms_ + kShortestDeadlockMs;
  }

  Root& add_root(std::size_t wait, Cause cause) {
    const auto [entry, is_new] = root_places_.try_emplace(
        std::tuple(job_key(site(wait)), cause.kind, cause.subject), roots_.size());
    Root& root = is_new ? roots_.emplace_back(cause) : roots_[entry->second];
    if (!cause.lack.empty()) root.lacks.insert(cause.lack);
    root.waits.push_back(wait);
    if (cause.age_ms > root.cause.age_ms) {
      root.cause = std::move(cause);
      std::swap(root.waits.front(), root.waits.back());
    }
    return root;
  }

  // These, and then each wait that has enough live ones among those that it awaits.
  void mark_live(std::vector<std::size_t> waits) {
    while (!waits.empty()) {
      Node& node = nodes_[waits.back()];
      waits.pop_back();
      if (std::exchange(node.live, true)) continue;
      for (const std::size_t waiter : node.waiters) {
        std::size_t& blockers = nodes_[waiter].blockers;
        if (blockers == 1) waits.push_back(waiter);
        if (blockers > 0) --blockers;
      }
    }
  }

  void take_last_resorts() {
    std::vector<std::size_t> rescued;
    for (std::size_t wait = 0; wait < nodes_.size(); ++wait) {
      const Node& node = nodes_[wait];
      if (node.live || !node.last_resort) continue;
      add_root(wait, *node.last_resort);
      rescued.push_back(wait);
    }
    mark_live(std::move(rescued));
  }

  // Among the waits that aren't live, each of which awaits another such. Depth first, and without
  // recursion, as a path may be thousands of waits long.
  void find_cycles(std::size_t start) {
    std::vector<std::size_t> path{start};
    std::vector<std::size_t> tried{0};
    nodes_[start].visit = Visit::kOpen;
    while (!path.empty()) {
      Node& node = nodes_[path.back()];
      if (tried.back() == node.awaited.size()) {
        node.visit = Visit::kDone;
        path.pop_back();
        tried.pop_back();
        continue;
      }
      const std::size_t next = node.awaited[tried.back()++];
      if (nodes_[next].live) continue;
      if (nodes_[next].visit == Visit::kOpen) {
        add_cycle({std::ranges::find(path, next), path.end()});
      } else if (nodes_[next].visit == Visit::kNotYet) {
        nodes_[next].visit = Visit::kOpen;
        path.push_back(next);
        tried.push_back(0);
      }
    }
  }

  void add_cycle(std::span<const std::size_t> waits) {
    std::vector<Site> cycle;
    std::uint64_t age_ms = UINT64_MAX;
    for (const std::size_t wait : waits) {
      if (nodes_[wait].deadlocked) return;
      const v1::Wait& each = *cycle.emplace_back(site(wait)).wait;
      age_ms = std::min(age_ms, each.age_ms());
    }
    for (const std::size_t wait : waits) nodes_[wait].deadlocked = true;
    add_root(waits.back(), deadlock(cycle, age_ms)).cycle = cycle;
  }

  // A wait that still leads to no root leads to a cycle with a young wait in it.
  void explain_young_cycles() {
    std::vector<std::size_t> rooted;
    for (const Root& root : roots_) rooted.append_range(root.waits);
    absl::flat_hash_set<std::size_t> explained;
    walk_back(rooted, explained);
    for (std::size_t wait = 0; wait < nodes_.size(); ++wait) {
      if (explained.contains(wait) || !is_young(wait)) continue;
      add_root(wait, in_flight(site(wait)));
      walk_back({&wait, 1}, explained);
    }
  }

  // To all that these hold up and that haven't been `reached`. Breadth first, so the last step is
  // the farthest.
  std::vector<Step> walk_back(std::span<const std::size_t> waits,
                              absl::flat_hash_set<std::size_t>& reached) const {
    std::vector<Step> steps;
    const auto reach = [&](std::size_t wait, std::size_t next) {
      if (reached.insert(wait).second) steps.push_back({wait, next});
    };
    // Backwards, so that among paths of one length the oldest wait's wins.
    for (const std::size_t wait : std::views::reverse(waits)) reach(wait, kNone);
    for (std::size_t n = 0; n < steps.size(); ++n) {
      for (const std::size_t waiter : nodes_[steps[n].wait].waiters) reach(waiter, n);
    }
    return steps;
  }

  Finding trace_back(const Root& root) const {
    Finding finding{root.cause, 0, root.cycle};
    if (!root.lacks.empty()) count_lacks(finding.cause, root.lacks.size());
    absl::flat_hash_set<std::size_t> reached;
    std::vector<Step> steps = walk_back(root.waits, reached);
    for (const Step& step : steps) finding.ops += site(step.wait).wait->ops();
    if (root.lacks.size() > 1) {
      // The path must end at the lack that the cause speaks of.
      reached.clear();
      steps = walk_back(std::span(root.waits).first(1), reached);
    }
    for (std::size_t n = steps.size() - 1; root.cycle.empty() && n != kNone; n = steps[n].next) {
      finding.path.push_back(site(steps[n].wait));
    }
    return finding;
  }

  const Directory directory_;
  const std::uint64_t window_ms_;
  std::vector<Node> nodes_;
  std::vector<Root> roots_;
  std::map<std::tuple<std::string, Cause::Kind, std::string>, std::size_t> root_places_;
};

}  // namespace

std::vector<Finding> find_causes(const Snapshot& snapshot) {
  return WaitGraph(snapshot).findings();
}

}  // namespace opchain::ctl
