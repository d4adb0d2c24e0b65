// Finds in a snapshot what each wait depends on, on its own worker or another.
#pragma once

#include <map>
#include <optional>
#include <utility>

#include "client/ctl/diagnosis/causes.h"

namespace opchain::ctl {

// Workers are known by their incarnations, and ranks by their groups' ids, so it doesn't matter how
// an address is spelled, or what a worker is called.
class Directory {
 public:
  // There is at least one wait or cause.
  struct Dependencies {
    // Places in waits().
    std::vector<std::size_t> waits = {};
    std::vector<Cause> causes = {};
    // Whether any one of them would do.
    bool needs_one = false;
    // The ranks that could still send. They are a cause only if none of `waits` can end.
    std::optional<Cause> last_resort = {};
  };

  explicit Directory(const Snapshot& snapshot);

  const std::vector<Site>& waits() const { return waits_; }
  Dependencies dependencies_of(std::size_t wait) const;

 private:
  using SessionKey = std::pair<std::uint64_t, std::uint64_t>;  // Incarnation and number.
  using SeatKey = std::pair<std::uint64_t, std::uint32_t>;     // Group and rank.

  struct Session {
    Site site;
    std::size_t first_wait;
    // By Wait.serves.
    std::map<std::uint64_t, std::size_t> servers = {};
  };
  struct Seat {
    Site site;
    std::vector<std::pair<std::size_t, const v1::Rendezvous*>> upcoming = {};
  };

  void enter(const Site& site);
  Dependencies follow_local(const Site& site) const;
  Dependencies follow_transfer(const Site& site) const;
  Dependencies follow_ranks(const Site& site) const;
  // The wait that holds back that seat's side of `own`, if it has been issued.
  std::optional<std::size_t> find_counterpart(const v1::Rendezvous& own, const Seat& seat) const;
  // Null unless one that has answered was given by that very address.
  const WorkerWaits* worker_at(const std::string& address) const;

  const Snapshot& snapshot_;
  std::vector<Site> waits_;
  std::map<SessionKey, Session> sessions_;
  std::map<SeatKey, Seat> seats_;
  // By group: a seat that names all the ranks' workers.
  std::map<std::uint64_t, const v1::GroupSeat*> rosters_;
  // By job_key(): since its last op on any worker.
  std::map<std::string, std::uint64_t> idle_ms_;
};

}  // namespace opchain::ctl
