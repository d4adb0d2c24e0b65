#include "daemon/server/gate.h"

#include <grpcpp/server_context.h>
#include <spdlog/spdlog.h>

#include "core/system/secrets.h"
#include "core/text.h"
#include "proto/channel.h"

namespace opchain::daemon {
namespace {

// So that strangers can't fill the disk.
constexpr std::uint64_t kMaxLoggedPerSecond = 20;

std::string fingerprint(std::string_view token) { return ticket_proof(token, 0); }

std::string_view authorization_of(const grpc::ServerContext& call) {
  const auto header = call.client_metadata().find(wire::kAuthorizationKey);
  if (header == call.client_metadata().end()) return {};
  return {header->second.data(), header->second.size()};
}

}  // namespace

void Gate::set_tokens(std::span<const Token> tokens) {
  callers_.clear();
  Quotas quotas;
  for (const Token& token : tokens) {
    const Caller caller{token.name, token.role, fingerprint(token.secret)};
    callers_.emplace(caller.fingerprint, caller);
    quotas.emplace(token.name, token.quota_bytes);
  }
  worker_.set_quotas(quotas);
  connections_.review([this](const std::string& pass) { return callers_.contains(pass); });
}

bool Gate::stands(const Caller& caller) const {
  if (caller.fingerprint.empty()) return true;
  const auto found = callers_.find(caller.fingerprint);
  return found != callers_.end() && found->second == caller;
}

const Caller* Gate::find(std::string_view authorization) const {
  if (!authorization.starts_with(wire::kBearer)) return nullptr;
  const auto found = callers_.find(fingerprint(authorization.substr(wire::kBearer.size())));
  return found == callers_.end() ? nullptr : &found->second;
}

Result<Caller> Gate::identify(std::string_view authorization, std::string_view peer) {
  if (authorization.empty()) return deny(peer, "a call without a token");
  const Caller* const caller = find(authorization);
  if (caller == nullptr) return deny(peer, "a call with a wrong token");
  connections_.welcome(peer, caller->fingerprint);
  return *caller;
}

Result<Caller> Gate::authenticate(const grpc::ServerContext& call) {
  const std::string peer = call.peer();
  if (peer.starts_with("unix:")) return Caller{kLocalCaller, Role::kAdmin};
  return identify(authorization_of(call), remote_address(peer));
}

void Gate::notice(const grpc::ServerContext& call) {
  if (!connections_.has_strangers()) return;
  const std::string peer = remote_address(call.peer());
  if (const Caller* const caller = find(authorization_of(call))) {
    connections_.welcome(peer, caller->fingerprint);
  } else {
    connections_.charge_for_call(peer);
  }
}

Status Gate::require_admin(const Caller& caller, std::string_view what) {
  if (caller.role == Role::kAdmin) return {};
  return deny("the token " + quote(caller.name),
              fmt::format("a client's token, as only an admin may {}", what));
}

Status Gate::deny(std::string_view peer, std::string_view what) {
  ++refusals_;
  if (++recent_refusals_ <= kMaxLoggedPerSecond) {
    spdlog::warn("refused {} from {}", what, peer.empty() ? "this host" : peer);
  }
  if (!log_timer_.pending()) {
    log_timer_.set(worker_.loop(), worker_.loop().now() + std::chrono::seconds(1), [this] {
      if (const auto count = std::exchange(recent_refusals_, 0); count > kMaxLoggedPerSecond) {
        spdlog::warn("refused {} more in the last second", count - kMaxLoggedPerSecond);
      }
    });
  }
  return worker_.error(ErrorCode::kPermissionDenied, fmt::format("refused {}", what));
}

}  // namespace opchain::daemon
