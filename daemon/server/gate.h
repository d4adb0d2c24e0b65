// Who may call the worker, and the record of those who were turned away.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>

#include "daemon/config/tokens.h"
#include "daemon/runtime/worker.h"
#include "daemon/server/connections.h"

namespace grpc {
class ServerContext;
}

namespace opchain::daemon {

// This belongs to the loop's thread. A `peer` is a remote_address(), or other words for the log.
class Gate {
 public:
  Gate(Worker& worker, Connections& connections) : worker_(worker), connections_(connections) {}

  // Replaces the tokens, and their quotas.
  void set_tokens(std::span<const Token> tokens);
  // Whether its token is still accepted, under that name and role.
  bool stands(const Caller& caller) const;

  // By the value of an "authorization" header, which is empty if there was none.
  Result<Caller> identify(std::string_view authorization, std::string_view peer);
  // The same for a call. Whoever can reach an owner-only Unix socket needs no token.
  Result<Caller> authenticate(const grpc::ServerContext& call);
  // For every call, as its headers arrive. With a token, its connection is a stranger no more.
  void notice(const grpc::ServerContext& call);
  // The peer has shown a ticket.
  void welcome(std::string_view peer) { connections_.welcome(peer); }

  // `what` is such as "drain it".
  Status require_admin(const Caller& caller, std::string_view what);
  // Logs the refusal, with its peer and never a secret.
  Status deny(std::string_view peer, std::string_view what);
  std::uint64_t refusals() const { return refusals_; }

 private:
  const Caller* find(std::string_view authorization) const;

  Worker& worker_;
  Connections& connections_;
  // By Caller::fingerprint, so that the time of a search says nothing of the tokens.
  absl::flat_hash_map<std::string, Caller> callers_;

  std::uint64_t refusals_ = 0;
  // Within the second that `log_timer_` ends.
  std::uint64_t recent_refusals_ = 0;
  Timer log_timer_;
};

}  // namespace opchain::daemon
