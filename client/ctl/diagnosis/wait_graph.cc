#include "client/ctl/diagnosis/wait_graph.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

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
    for (std::size_t wait = 0; wait < nodes_.size(); ++wait) {
      Directory::Dependencies dependencies = directory_.dependencies_of(wait);
      for (const std::size_t other : dependencies.waits) nodes_[other].waiters.push_back(wait);
      nodes_[wait].awaited = std::move(dependencies.waits);
      for (Cause& cause : dependencies.causes) add_root(wait, std::move(cause));
    }
    for (std::size_t wait = 0; wait < nodes_.size(); ++wait) {
      if (nodes_[wait].visit == Visit::kNotYet) find_cycles(wait);
    }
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
    Visit visit = Visit::kNotYet;
    bool deadlocked = false;
  };
  struct Root {
    Cause cause;
    // Those that meet it directly. The first is the one that it speaks of.
    std::vector<std::size_t> waits = {};
    std::vector<Site> cycle = {};
  };

  const Site& site(std::size_t wait) const { return directory_.waits()[wait]; }

  Root& add_root(std::size_t wait, Cause cause) {
    const auto [entry, is_new] = root_places_.try_emplace(
        std::tuple(job_key(site(wait)), cause.kind, cause.subject), roots_.size());
    if (is_new) return roots_.emplace_back(std::move(cause), std::vector{wait});
    Root& root = roots_[entry->second];
    root.waits.push_back(wait);
    if (cause.age_ms > root.cause.age_ms) {
      root.cause = std::move(cause);
      std::swap(root.waits.front(), root.waits.back());
    }
    return root;
  }

  // Depth first, and without recursion, as a path may be thousands of waits long.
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
    bool has_a_way_out = false;
    for (const std::size_t wait : waits) {
      if (nodes_[wait].deadlocked) return;
      const v1::Wait& each = *cycle.emplace_back(site(wait)).wait;
      age_ms = std::min(age_ms, each.age_ms());
      has_a_way_out |= each.ranks().own().peer() < 0 && nodes_[wait].awaited.size() > 1;
    }
    // Young waits may never have held at once, and a recv from any rank needs only one.
    if (age_ms <= window_ms_ + kShortestDeadlockMs || has_a_way_out) {
      add_root(waits.back(), in_flight(cycle.back()));
      return;
    }
    for (const std::size_t wait : waits) nodes_[wait].deadlocked = true;
    add_root(waits.back(), deadlock(cycle, age_ms)).cycle = cycle;
  }

  // Breadth first, so the last step to be reached is the farthest.
  Finding trace_back(const Root& root) const {
    struct Step {
      std::size_t wait;
      std::size_t next;  // In `steps`, towards the root.
    };
    std::vector<Step> steps;
    absl::flat_hash_set<std::size_t> reached;
    const auto reach = [&](std::size_t wait, std::size_t next) {
      if (reached.insert(wait).second) steps.push_back({wait, next});
    };
    // Backwards, so that among paths of one length the oldest wait's wins.
    for (auto wait = root.waits.rbegin(); wait != root.waits.rend(); ++wait) reach(*wait, kNone);

    Finding finding{root.cause, 0, root.cycle};
    for (std::size_t n = 0; n < steps.size(); ++n) {
      finding.ops += site(steps[n].wait).wait->ops();
      for (const std::size_t waiter : nodes_[steps[n].wait].waiters) reach(waiter, n);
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
