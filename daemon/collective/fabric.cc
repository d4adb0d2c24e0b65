#include "daemon/collective/fabric.h"

#include "core/system/secrets.h"
#include "core/text.h"
#include "daemon/collective/member.h"
#include "proto/bulk/dialer.h"
#include "proto/convert.h"
#include "proto/refusal.h"

namespace opchain::daemon {
namespace {

using PipeOrFailure = Result<std::unique_ptr<wire::Pipe>>;

constexpr std::size_t kRingBytes = 256 * kKiB;
// A ticket's id is the rank that dials, times this, plus the rank that is dialled.
constexpr std::uint64_t kRankRadix = 65'536;

// On the reactor's thread.
wire::Async<PipeOrFailure> ask_to_join(const Fabric::Setting& setting, PipeOrFailure pipe,
                                       const Ticket& ticket) {
  if (!pipe.ok()) co_return pipe;
  wire::Conversation conversation(setting.reactor, std::move(*pipe));
  conversation.patience = setting.liveness;
  v1::BulkRequest request;
  request.set_kind(v1::BulkRequest::JOIN);
  wire::encode(ticket, *request.mutable_ticket());
  v1::BulkReply reply;
  const Status status = co_await conversation.ask(request, reply);
  if (!status.ok()) co_return status;
  if (reply.has_error()) co_return wire::decode(reply.error());
  co_return conversation.release();
}

}  // namespace

Result<Ref<Group>> Fabric::create(const GroupPlan& plan, Ref<Account> account, Device& device) {
  if (plan.members.size() > Limits::kMaxRanks) {
    return failure(ErrorCode::kLimitExceeded, "a group has at most {} ranks", Limits::kMaxRanks);
  }
  if (members_.size() + leaving_.size() >= Limits::kMaxGroups) {
    return failure(ErrorCode::kLimitExceeded, "a worker has at most {} groups", Limits::kMaxGroups);
  }
  if (plan.rank >= plan.members.size() || plan.secret.empty() ||
      find(plan.id, plan.rank) != nullptr) {
    return invalid("its plan needs a secret, a new id, and a rank among its members");
  }
  GroupPlan own = plan;
  for (GroupPlan::Member& member : own.members) member.worker = printable(member.worker);
  auto* const member = new Member(*this, std::move(own), std::move(account), device);
  members_[{plan.id, plan.rank}] = member;
  return Ref<Group>(member);
}

Result<std::unique_ptr<Engine>> Fabric::make_engine(const std::string& name, EngineHost host,
                                                    Device& device) const {
  if (name == "auto" || name == "nccl") {
    return make_nccl_engine(std::move(host), device, setting_.exposure, lease_);
  }
  if (name != "ucc")
    return invalid("there is no engine {}; there are auto, builtin, nccl and ucc", quote(name));
  if (!setting_.exposure.trusted_network) {
    return failure(ErrorCode::kPermissionDenied,
                   "UCC can't authenticate its peers, so it needs `trusted_network: true`");
  }
  return make_ucc_engine(std::move(host));
}

Member* Fabric::find(std::uint64_t group, std::uint32_t rank) const {
  const auto found = members_.find(std::pair(group, rank));
  return found == members_.end() ? nullptr : found->second;
}

void Fabric::retire(const GroupPlan& plan, std::shared_ptr<Mesh> mesh) {
  members_.erase(std::pair(plan.id, plan.rank));
  Mesh* const leaver = mesh.get();
  leaving_[leaver] = std::move(mesh);
  leaver->leave([this, leaver] { leaving_.erase(leaver); });
}

void Fabric::hang_up() {
  for (const auto& [key, mesh] : leaving_) mesh->hang_up();
}

wire::Detached Fabric::dial(GroupPlan plan, std::uint32_t other) {
  ++dials_;
  const GroupPlan::Member& target = plan.members[other];
  const std::uint64_t id = (plan.rank * kRankRadix) + other;
  const Ticket ticket{plan.id, id, ticket_proof(plan.secret, id)};

  co_await wire::GoTo(setting_.reactor);
  PipeOrFailure pipe = co_await wire::dial_bulk(setting_.reactor, target.bulk, setting_.best,
                                                kRingBytes, setting_.tls);
  pipe = co_await ask_to_join(setting_, std::move(pipe), ticket);
  co_await wire::GoTo(setting_.loop);
  Status refusal;
  if (!pipe.ok() && find(plan.id, plan.rank) != nullptr) {
    const Time start = setting_.loop.now();
    Result<Descriptor> socket = setting_.open_tunnel(target.address);
    pipe =
        socket.ok() ? wire::open_socket_pipe(std::move(*socket), Channel::kGrpc) : socket.status();
    co_await wire::GoTo(setting_.reactor);
    pipe = co_await ask_to_join(setting_, std::move(pipe), ticket);
    // A refusal is prompt, and a silent rank has had its time.
    if (!pipe.ok() && socket.ok() && setting_.reactor.now() - start < setting_.liveness / 2) {
      refusal = co_await wire::find_refusal(setting_.reactor, *parse_address(target.address),
                                            setting_.tls);
    }
    co_await wire::GoTo(setting_.loop);
  }
  --dials_;

  Member* const member = find(plan.id, plan.rank);
  if (member == nullptr || !member->awaits_link(other)) co_return;
  if (pipe.ok()) co_return member->attach(other, std::move(*pipe));
  if (!refusal.ok()) {
    co_return member->fail(refusal.code(), other,
                           fmt::format("{} can't reach {}: {}", member->name(plan.rank),
                                       member->name(other), refusal.message()));
  }
  member->fail(ErrorCode::kWorkerLost, other,
               fmt::format("{} can't reach {} at {}: {}; if other workers reach it at another "
                           "address, set its `advertise`",
                           member->name(plan.rank), member->name(other), printable(target.address),
                           pipe.status().message()));
}

Status Fabric::admit(const Ticket& ticket) const {
  const Member* const member = find(ticket.session, ticket.id % kRankRadix);
  if (member == nullptr) return invalid("a ticket for a group that it isn't in");
  const std::uint64_t from = ticket.id / kRankRadix;
  if (!same_secret(ticket.proof, ticket_proof(member->plan().secret, ticket.id)) ||
      from <= member->rank() || from >= member->ranks()) {
    return invalid("a ticket with a wrong proof");
  }
  return member->awaits_link(from) ? Status() : invalid("a ticket that has been used");
}

void Fabric::attach(const Ticket& ticket, std::unique_ptr<wire::Pipe> pipe) {
  find(ticket.session, ticket.id % kRankRadix)->attach(ticket.id / kRankRadix, std::move(pipe));
}

}  // namespace opchain::daemon
