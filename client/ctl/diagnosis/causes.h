// The root causes that waits lead to, each in words and as facts.
#pragma once

#include <span>

#include "client/ctl/diagnosis/snapshot.h"
#include "client/ctl/value.h"

namespace opchain::ctl {

struct Cause {
  // In the order that they are shown in.
  enum Kind : std::uint8_t {
    kDeadlock,
    kUnreachable,
    kDisconnectedClient,
    kMissingInput,
    kIdleClient,
    kAbsentRank,
    kMemory,
    kNotAsked,
    kNotListed,
    kRunning,
  };

  Kind kind;
  // Causes of one job that have the same kind and subject are one, and the oldest speaks for all.
  std::string subject;
  std::uint64_t age_ms;
  std::string sentence;
  Record facts = {};
  // What the client has yet to send, if that is the cause. Merged causes may differ in this.
  std::string lack = {};
};

// As in JSON: "idle_client".
std::string_view to_string(Cause::Kind kind);

// For a cause that speaks for others, which have so many different lacks between them.
void count_lacks(Cause& cause, std::size_t lacks);

// Whether it is a send or a recv.
bool is_message(const v1::Rendezvous& own);
// Whether it is a recv that any one rank can satisfy.
bool takes_any_rank(const v1::Rendezvous& own);

// What the wait is for, as in "waits for rank 2".
std::string predicate_of(const v1::Wait& wait);

// For a wait that depends on no other: work, memory, a missing id or an upload.
Cause local_cause(const Site& site);
// A transfer or a collective that lacks nothing.
Cause in_flight(const Site& site);
// `name` may be empty.
Cause unknown_worker(const Site& site, const Snapshot& snapshot, const std::string& name,
                     const std::string& address);
Cause not_listed(const Site& site, const WorkerWaits& worker);
Cause deadlock(std::span<const Site> cycle, std::uint64_t age_ms);

// A rank that has no op for what another waits in.
struct Absentee {
  std::uint32_t rank;
  WorkerName worker;
  // Null if it doesn't have the group yet.
  const v1::SessionWaits* session;
};
// `idle_ms` is since the job's last op on any worker.
Cause absence(const Site& site, std::span<const Absentee> absentees, std::uint64_t idle_ms);

}  // namespace opchain::ctl
