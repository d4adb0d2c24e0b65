#include "client/ctl/diagnosis/causes.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "client/ctl/records.h"
#include "core/text.h"

namespace opchain::ctl {
namespace {

// A client that has sent nothing for less may just be between two ops.
constexpr std::uint64_t kIdleMs = 1000;
constexpr std::size_t kMaxNamed = 8;

std::string age(std::uint64_t milliseconds) { return duration_value(milliseconds).text; }

std::string list_of(std::span<const std::string> names) {
  const std::size_t shown = std::min(names.size(), kMaxNamed);
  const std::string rest =
      shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "";
  return fmt::format("{}{}", fmt::join(names.first(shown), ", "), rest);
}

std::string subject_in(const Site& site, std::string_view what) {
  return fmt::format("{}/{}/{}", site.worker->incarnation(), site.session->number(), what);
}

std::string key_of(const Site& site) { return fmt::format("{}", fmt::ptr(site.wait)); }

std::string op_on_worker(const Site& site) {
  return fmt::format("{} on {}", site.wait->op(), site.worker->who.label());
}

// Whatever a client has yet to send, a broken connection is the better explanation.
Cause unless_disconnected(Cause cause, const v1::SessionWaits& session) {
  if (!session.disconnected()) return cause;
  cause.kind = Cause::kDisconnectedClient;
  cause.sentence += fmt::format(" The client was last heard from {} ago, and its lease ends in {}.",
                                age(session.silent_ms()), age(session.lease_left_ms()));
  cause.facts.push_back({"silent_ms", "", duration_value(session.silent_ms())});
  cause.facts.push_back({"lease_left_ms", "", duration_value(session.lease_left_ms())});
  return cause;
}

Cause running(const Site& site) {
  return {Cause::kRunning, subject_in(site, site.wait->op()), site.wait->age_ms(),
          fmt::format("{} {}.", op_on_worker(site), predicate_of(*site.wait))};
}

Cause missing(const Site& site) {
  const v1::Wait::Missing& lack = site.wait->missing();
  return {
      Cause::kMissingInput,
      subject_in(site, predicate_of(*site.wait)),
      site.wait->age_ms(),
      fmt::format("{} {} {}, and the client has sent no op that defines it.", op_on_worker(site),
                  lack.is_chain() ? "follows chain id" : "needs object", lack.id()),
      {{lack.is_chain() ? "chain" : "object", "", count_value(lack.id())}}};
}

Cause unfinished_upload(const Site& site) {
  const v1::Wait::Upload& upload = site.wait->upload();
  const std::uint64_t idle_ms = site.session->idle_ms();
  return {idle_ms >= kIdleMs ? Cause::kIdleClient : Cause::kRunning,
          subject_in(site, "upload"),
          site.wait->age_ms(),
          fmt::format("{} has had {} of {} from the client.", op_on_worker(site),
                      format_bytes(upload.received_bytes()), format_bytes(upload.bytes())),
          {{"received_bytes", "", bytes_value(upload.received_bytes())},
           {"bytes", "", bytes_value(upload.bytes())},
           {"idle_ms", "", duration_value(idle_ms)}},
          key_of(site)};
}

Cause shortage(const Site& site) {
  const v1::Shortage& memory = site.wait->memory();
  Value::List holders;
  std::vector<std::string> shares;
  for (const v1::Shortage::Holder& holder : memory.holders()) {
    const Value job = holder.has_client() ? job_value(holder.client()) : Value{{}, "others"};
    shares.push_back(fmt::format("{} by {}", format_bytes(holder.bytes()), job.text));
    holders.push_back({Record{
        {"job", "", job},
        {"session", "", holder.has_client() ? count_value(holder.session()) : Value{}},
        {"bytes", "", bytes_value(holder.bytes())},
    }});
  }
  return {Cause::kMemory,
          subject_in(site, site.wait->device() + memory.where()),
          site.wait->age_ms(),
          fmt::format("{} wants {}, and {} of {} are used {}{}{}.", op_on_worker(site),
                      format_bytes(memory.wanted_bytes()), format_bytes(memory.used_bytes()),
                      format_bytes(memory.limit_bytes()), memory.where(),
                      shares.empty() ? "" : ": ", list_of(shares)),
          {{"where", "", text_value(memory.where())},
           {"wanted_bytes", "", bytes_value(memory.wanted_bytes())},
           {"used_bytes", "", bytes_value(memory.used_bytes())},
           {"limit_bytes", "", bytes_value(memory.limit_bytes())},
           {"holders", "", {std::move(holders)}}}};
}

std::string predicate_of_work(const v1::Wait& wait) {
  switch (wait.work()) {
    case v1::Wait::DISK:
      return "is using the disk";
    case v1::Wait::UPLOADING:
      return "is receiving its data";
    case v1::Wait::STOPPING:
      return "has been stopped, and is ending";
    default:
      return "is running on " + wait.device();
  }
}

std::string predicate_of_ranks(const v1::Wait::Ranks& ranks) {
  if (ranks.absent().empty()) return "is exchanging data";
  if (takes_any_rank(ranks.own())) return "waits for any rank";
  std::vector<std::string> numbers;
  for (const std::uint32_t rank : ranks.absent()) numbers.push_back(std::to_string(rank));
  return fmt::format("waits for rank{} {}", numbers.size() == 1 ? "" : "s", list_of(numbers));
}

std::string counterpart_of(const Site& site) {
  const v1::Rendezvous& own = site.wait->ranks().own();
  if (is_message(own)) {
    return fmt::format("a {} rank {} with tag {}",
                       own.kind() == v1::Rendezvous::SEND ? "recv from" : "send to", own.rank(),
                       own.tag());
  }
  return site.wait->op();
}

}  // namespace

std::string_view to_string(Cause::Kind kind) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"deadlock", "unreachable_worker", "disconnected_client", "missing_input", "idle_client",
       "absent_rank", "memory", "worker_not_asked", "not_listed", "running"});
  return kNames.at(kind);
}

void count_lacks(Cause& cause, std::size_t lacks) {
  cause.facts.push_back({"missing", "", count_value(lacks)});
  if (lacks == 1) return;
  cause.sentence +=
      fmt::format(" That is only the oldest of {} things that it has yet to send there.", lacks);
}

bool is_message(const v1::Rendezvous& own) {
  return own.kind() == v1::Rendezvous::SEND || own.kind() == v1::Rendezvous::RECV;
}

bool takes_any_rank(const v1::Rendezvous& own) {
  return own.kind() == v1::Rendezvous::RECV && own.peer() < 0;
}

std::string predicate_of(const v1::Wait& wait) {
  switch (wait.reason_case()) {
    case v1::Wait::kLocal:
      if (wait.local().kind() == v1::Wait::Local::INPUT) return "waits for an input";
      return wait.local().kind() == v1::Wait::Local::TRANSFERS
                 ? "waits for its chain's transfers and collectives"
                 : "waits for earlier ops";
    case v1::Wait::kMissing:
      return fmt::format("waits for {} {}", wait.missing().is_chain() ? "chain id" : "object",
                         wait.missing().id());
    case v1::Wait::kUpload:
      return "waits for its data";
    case v1::Wait::kTransfer:
      return "waits for its source";
    case v1::Wait::kRanks:
      return predicate_of_ranks(wait.ranks());
    case v1::Wait::kMemory:
      return "waits for memory";
    default:
      return predicate_of_work(wait);
  }
}

Cause local_cause(const Site& site) {
  if (site.wait->has_memory()) return shortage(site);
  if (site.wait->has_missing()) return unless_disconnected(missing(site), *site.session);
  if (site.wait->has_upload()) return unless_disconnected(unfinished_upload(site), *site.session);
  return running(site);
}

Cause in_flight(const Site& site) {
  Cause cause = running(site);
  cause.sentence = fmt::format("{} is under way.", op_on_worker(site));
  return cause;
}

// A worker that doesn't answer can't say who it is, and its peers may spell its address otherwise.
Cause unknown_worker(const Site& site, const Snapshot& snapshot, const std::string& name,
                     const std::string& address) {
  Cause cause{Cause::kUnreachable,
              address,
              site.wait->age_ms(),
              name.empty() || name == address ? "the worker at " + address
                                              : fmt::format("worker {} at {}", name, address),
              {{"peer", "", text_value(name)}, {"peer_address", "", text_value(address)}}};
  if (snapshot.unanswered.empty()) {
    cause.kind = Cause::kNotAsked;
    cause.sentence += " is waited for. Add it with --worker to see further.";
  } else if (std::ranges::contains(snapshot.unanswered, address)) {
    cause.sentence += " is waited for, and did not answer.";
  } else {
    cause.sentence += " is waited for, and is not among those that answered.";
  }
  return cause;
}

Cause not_listed(const Site& site, const WorkerWaits& worker) {
  return {Cause::kNotListed, std::to_string(worker.incarnation()), site.wait->age_ms(),
          fmt::format("{} has more waits than it lists.", worker.who.label())};
}

Cause deadlock(std::span<const Site> cycle, std::uint64_t age_ms) {
  std::vector<std::string> ops;
  for (const Site& site : cycle) ops.push_back(op_on_worker(site));
  return {Cause::kDeadlock, key_of(cycle.front()), age_ms,
          fmt::format("these wait for each other: {}.", list_of(ops))};
}

Cause absence(const Site& site, std::span<const Absentee> absentees, std::uint64_t idle_ms) {
  const v1::Rendezvous& own = site.wait->ranks().own();
  std::vector<std::string> names;
  Value::List ranks;
  const v1::SessionWaits* session = site.session;
  for (const Absentee& each : absentees) {
    names.push_back(fmt::format("rank {} ({})", each.rank, each.worker.label()));
    ranks.push_back({Record{{"rank", "", count_value(each.rank)},
                            {"worker", "", text_value(each.worker.name)}}});
    if (each.session != nullptr && each.session->disconnected()) session = each.session;
  }
  const bool idle = idle_ms >= kIdleMs;
  Cause cause{
      idle ? Cause::kIdleClient : Cause::kAbsentRank,
      fmt::format("{}/{}", own.group(), fmt::join(names, ",")),
      site.wait->age_ms(),
      fmt::format("the client has not issued {} on {}.", counterpart_of(site), list_of(names)),
      {{"ranks", "", {std::move(ranks)}}, {"idle_ms", "", duration_value(idle_ms)}},
      // One op serves all the ranks that wait in a turn, but only one send or recv.
      is_message(own) ? key_of(site) : std::to_string(own.first())};
  if (!session->disconnected()) {
    cause.sentence += idle ? fmt::format(" It has sent no op for {}.", age(idle_ms))
                           : " It is issuing other ops.";
  }
  return unless_disconnected(std::move(cause), *session);
}

}  // namespace opchain::ctl
