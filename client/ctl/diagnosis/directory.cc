#include "client/ctl/diagnosis/directory.h"

#include <algorithm>

namespace opchain::ctl {
namespace {

using v1::Rendezvous;

// Whether `other` is, or among its turns has, what `own` waits for.
bool answers(const Rendezvous& own, const Rendezvous& other) {
  const bool names_own = std::cmp_equal(other.peer(), own.rank());
  switch (own.kind()) {
    case Rendezvous::SEND:
      return other.kind() == Rendezvous::RECV && other.tag() == own.tag() &&
             (names_own || other.peer() < 0);
    case Rendezvous::RECV:
      return other.kind() == Rendezvous::SEND && other.tag() == own.tag() && names_own;
    case Rendezvous::JOIN:
      return other.kind() == Rendezvous::JOIN;
    default:
      return other.first() <= own.first() && own.first() <= other.last();
  }
}

}  // namespace

Directory::Directory(const Snapshot& snapshot) : snapshot_(snapshot) {
  for (const WorkerWaits& worker : snapshot.workers) {
    for (const v1::SessionWaits& session : worker.answer.sessions()) enter({&worker, &session});
  }
}

void Directory::enter(const Site& site) {
  const v1::SessionWaits& listed = *site.session;
  Session& session = sessions_[{site.worker->incarnation(), listed.number()}];
  session = {site, waits_.size()};
  std::uint64_t& idle_ms = idle_ms_.try_emplace(job_key(site), UINT64_MAX).first->second;
  idle_ms = std::min(idle_ms, listed.idle_ms());

  for (const v1::GroupSeat& seat : listed.groups()) {
    seats_.try_emplace({seat.group(), seat.rank()}, Seat{site});
    if (!seat.workers().empty() && seat.workers_size() == seat.addresses_size()) {
      rosters_[seat.group()] = &seat;
    }
  }
  for (const v1::Wait& wait : listed.waits()) {
    if (wait.serves() != 0) session.servers[wait.serves()] = waits_.size();
    for (const Rendezvous& upcoming : wait.upcoming()) {
      const auto seat = seats_.find({upcoming.group(), upcoming.rank()});
      if (seat != seats_.end()) seat->second.upcoming.emplace_back(waits_.size(), &upcoming);
    }
    waits_.push_back({site.worker, site.session, &wait});
  }
}

Directory::Dependencies Directory::dependencies_of(std::size_t wait) const {
  const Site& site = waits_[wait];
  Dependencies found;
  if (site.wait->has_local()) {
    found = follow_local(site);
  } else if (site.wait->has_transfer()) {
    found = follow_transfer(site);
  } else if (site.wait->has_ranks()) {
    found = follow_ranks(site);
  } else {
    found.causes.push_back(local_cause(site));
  }
  if (found.waits.empty() && found.causes.empty()) found.causes.push_back(in_flight(site));
  return found;
}

Directory::Dependencies Directory::follow_local(const Site& site) const {
  const Session& session = sessions_.at({site.worker->incarnation(), site.session->number()});
  Dependencies found;
  for (const std::uint32_t place : site.wait->local().waits()) {
    if (std::cmp_less(place, site.session->waits_size())) {
      found.waits.push_back(session.first_wait + place);
    }
  }
  if (found.waits.empty() && site.session->unlisted() > 0) {
    found.causes.push_back(not_listed(site, *site.worker));
  }
  return found;
}

// The source has a wait for the request until the tensor is ready.
Directory::Dependencies Directory::follow_transfer(const Site& site) const {
  const v1::Wait::Transfer& transfer = site.wait->transfer();
  if (!std::ranges::contains(snapshot_.workers, transfer.incarnation(),
                             &WorkerWaits::incarnation)) {
    return {.causes = {unknown_worker(site, snapshot_, "", transfer.address())}};
  }
  const auto found = sessions_.find({transfer.incarnation(), transfer.session()});
  if (found == sessions_.end()) return {};
  const Session& source = found->second;
  if (const auto server = source.servers.find(transfer.id()); server != source.servers.end()) {
    return {.waits = {server->second}};
  }
  if (source.site.session->unlisted() == 0) return {};
  return {.causes = {not_listed(site, *source.site.worker)}};
}

Directory::Dependencies Directory::follow_ranks(const Site& site) const {
  const v1::Wait::Ranks& ranks = site.wait->ranks();
  const Rendezvous& own = ranks.own();
  const auto listed = rosters_.find(own.group());
  if (listed == rosters_.end()) return {};
  const v1::GroupSeat& roster = *listed->second;

  // The other rank's op, or its group, may have come and gone between the two answers.
  const bool settled = site.wait->age_ms() > snapshot_.window_ms;
  Dependencies found{.needs_one = takes_any_rank(own)};
  std::vector<Absentee> absentees;
  for (int rank = 0; rank < roster.workers_size(); ++rank) {
    const std::string& address = roster.addresses(rank);
    const bool absent = std::ranges::binary_search(ranks.absent(), rank);
    const auto seat = seats_.find({own.group(), rank});
    if (seat == seats_.end()) {
      // Once all have joined, a rank is suspect only if it has failed to answer.
      const bool takes_part = own.kind() == Rendezvous::COLLECTIVE || own.peer() == rank;
      const bool suspect = ranks.absent().empty() && takes_part && !snapshot_.unanswered.empty();
      if (const WorkerWaits* const worker = worker_at(address)) {
        if (absent) absentees.emplace_back(rank, worker->who, nullptr);
      } else if ((absent && settled) || suspect) {
        found.causes.push_back(unknown_worker(site, snapshot_, roster.workers(rank), address));
      }
    } else if (!absent) {
      continue;
    } else if (const std::optional<std::size_t> other = find_counterpart(own, seat->second)) {
      const v1::Wait& wait = *waits_[*other].wait;
      const v1::Rendezvous& theirs = wait.ranks().own();
      const bool has_arrived = wait.has_ranks() && theirs.group() == own.group() &&
                               std::cmp_equal(theirs.rank(), rank) && answers(own, theirs);
      if (has_arrived && found.needs_one) return {};
      if (!has_arrived) found.waits.push_back(*other);
    } else if (const Site& theirs = seat->second.site; theirs.session->unlisted() > 0) {
      found.causes.push_back(not_listed(site, *theirs.worker));
    } else {
      absentees.emplace_back(rank, theirs.worker->who, theirs.session);
    }
  }

  if (absentees.empty() || !settled) return found;
  Cause cause = absence(site, absentees, idle_ms_.at(job_key(site)));
  if (found.needs_one && !found.waits.empty()) {
    found.last_resort = std::move(cause);
  } else {
    found.causes.push_back(std::move(cause));
  }
  return found;
}

std::optional<std::size_t> Directory::find_counterpart(const Rendezvous& own,
                                                       const Seat& seat) const {
  std::optional<std::size_t> best;
  std::uint64_t nearest = 0;
  for (const auto& [wait, upcoming] : seat.upcoming) {
    // The ranges of two chains may interleave, and a chain's first turn is the one that is certain.
    if (answers(own, *upcoming) && (!best || upcoming->first() > nearest)) {
      best = wait;
      nearest = upcoming->first();
    }
  }
  if (best || !is_message(own)) return best;
  for (const auto& [wait, upcoming] : seat.upcoming) {
    if (upcoming->kind() == Rendezvous::FUNCTION) return wait;
  }
  return std::nullopt;
}

const WorkerWaits* Directory::worker_at(const std::string& address) const {
  const auto found = std::ranges::find_if(
      snapshot_.workers, [&](const WorkerWaits& each) { return each.who.address == address; });
  return found == snapshot_.workers.end() ? nullptr : &*found;
}

}  // namespace opchain::ctl
