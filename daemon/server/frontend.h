// What the services share. It belongs to the loop's thread, like the runtime behind it.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <grpcpp/server_context.h>

#include "daemon/config/config.h"
#include "daemon/runtime/worker.h"
#include "daemon/server/drain.h"
#include "daemon/server/gate.h"
#include "proto/event_loop.h"

namespace opchain::daemon {

class Endpoint;
struct DataPlane;

struct Frontend {
  // Renews the lease of the session with this key. `incarnation` is the one expected, or 0.
  Result<std::shared_ptr<Endpoint>> find(const std::string& key, std::uint64_t incarnation = 0);
  // Why a session isn't there.
  Status no_session(std::uint64_t incarnation);
  bool restarted_since(std::uint64_t incarnation) const {
    return incarnation != 0 && incarnation != worker.incarnation();
  }
  // The session of a ticket for an export, which Endpoint::hold() then spends.
  Result<std::shared_ptr<Endpoint>> redeem(const Ticket& ticket, std::string_view caller);
  // The same for BulkRequest.admission, which this spends.
  Result<std::shared_ptr<Endpoint>> admit_client(const Ticket& ticket, std::string_view caller);

  // What the health service says.
  bool serving() const { return !stopping && !drain.active() && !worker.has_lost_a_device(); }
  void tell_health_watchers();

  // As the worker started. A reload doesn't change it.
  const Config& config;
  wire::EventLoop& loop;
  grpc::ServerCompletionQueue* queue;
  Worker& worker;
  DataPlane& plane;
  Connections& connections;
  Time started;
  Gate gate{worker, connections};
  Drain drain{*this};

  // The open sessions, by key and by number.
  absl::flat_hash_map<std::string, std::shared_ptr<Endpoint>> endpoints = {};
  absl::flat_hash_map<std::uint64_t, std::shared_ptr<Endpoint>> numbered = {};

  // Whether the worker has been told to exit.
  bool stopping = false;
  // Completed when serving() may have changed.
  absl::flat_hash_set<wire::Step*> health_watchers = {};
  // Tells background work to give up. Other threads read it.
  std::atomic<bool> exiting = false;
  // Calls that are under way or awaited.
  std::size_t calls = 0;
};

}  // namespace opchain::daemon
