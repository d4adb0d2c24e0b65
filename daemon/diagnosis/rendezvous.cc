#include "daemon/diagnosis/rendezvous.h"

#include <absl/container/flat_hash_set.h>

#include "daemon/runtime/ops/session_ops.h"

namespace opchain::daemon {
namespace {

using v1::Rendezvous;

constexpr int kMaxUpcoming = 64;

Rendezvous seat_in(const Group& group, Rendezvous::Kind kind) {
  Rendezvous own;
  own.set_kind(kind);
  own.set_group(group.plan().id);
  own.set_rank(group.rank());
  return own;
}

Rendezvous turn_in(const Group& group, Rendezvous::Kind kind, std::uint64_t sequence) {
  Rendezvous own = seat_in(group, kind);
  own.set_first(sequence);
  own.set_last(sequence);
  return own;
}

Rendezvous message_in(const Group& group, Collective kind, std::int32_t peer, std::int64_t tag) {
  Rendezvous own = seat_in(group, kind == Collective::kSend ? Rendezvous::SEND : Rendezvous::RECV);
  own.set_peer(peer);
  own.set_tag(tag);
  return own;
}

// Null unless the op is a group.join whose group has been made.
const Group* group_to_join(const Op& op) {
  const bool joins = op.type->run == run_join_group && !op.inputs.empty() && op.inputs[0];
  return joins ? op.inputs[0]->group.get() : nullptr;
}

// A long queue of collectives becomes one range of turns.
void merge(Rendezvous next, v1::Wait& wait) {
  const auto identity = [](const Rendezvous& each) {
    return std::tuple(each.kind(), each.group(), each.rank(), each.peer(), each.tag());
  };
  auto& upcoming = *wait.mutable_upcoming();
  const auto same = std::find_if(upcoming.begin(), upcoming.end(), [&](const Rendezvous& each) {
    return identity(each) == identity(next);
  });
  if (same == upcoming.end()) {
    if (upcoming.size() < kMaxUpcoming) upcoming.Add(std::move(next));
  } else if (next.first() != 0) {
    same->set_first(same->first() == 0 ? next.first() : std::min(same->first(), next.first()));
    same->set_last(std::max(same->last(), next.last()));
  }
}

}  // namespace

std::string label_of(const Agreement& call) {
  if (call.wholes.size() <= 2) return to_string(call);
  return fmt::format("{}({} tensors)", to_string(call.kind), call.wholes.size());
}

void describe_meeting(const Op& op, v1::Wait& wait) {
  v1::Wait::Ranks& ranks = *wait.mutable_ranks();
  std::vector<std::uint32_t> absent;
  if (const Group* const group = group_to_join(op)) {
    *ranks.mutable_own() = seat_in(*group, Rendezvous::JOIN);
    absent = group->unjoined();
  } else {
    const Exchange& exchange = *op.extras->exchange;
    const Exchange::Progress progress = exchange.progress();
    const Agreement& call = progress.own.call;
    *ranks.mutable_own() =
        is_message(call.kind)
            ? message_in(progress.group, call.kind, call.root, progress.own.tag)
            : turn_in(progress.group, Rendezvous::COLLECTIVE, progress.own.key.sequence);
    if (!exchange.agreed() && !exchange.offer() && !exchange.outcome()) absent = exchange.absent();

    const std::string what = is_message(call.kind)
                                 ? fmt::format("{}(tag {})", to_string(call.kind), progress.own.tag)
                                 : label_of(call);
    wait.set_op(op.type->is_composite ? fmt::format("{} in {}", what, wait.op()) : what);
  }
  ranks.mutable_absent()->Add(absent.begin(), absent.end());
}

void add_upcoming(const Op& op, v1::Wait& wait) {
  if (const Group* const group = group_to_join(op)) merge(seat_in(*group, Rendezvous::JOIN), wait);
  if (op.extras == nullptr) return;
  const std::optional<Collective> kind = op.type->collective;
  const std::optional<Part>& part = op.attributes().part;
  for (const Turn& turn : op.extras->turns) {
    if (turn.group == nullptr) continue;
    if (kind && is_message(*kind) && part) {
      merge(message_in(*turn.group, *kind, part->root, part->tag), wait);
    } else {
      merge(
          turn_in(*turn.group, kind ? Rendezvous::COLLECTIVE : Rendezvous::FUNCTION, turn.sequence),
          wait);
    }
  }
}

void list_seats(const Session& session, v1::SessionWaits& out) {
  absl::flat_hash_set<std::uint64_t> awaited;
  for (const v1::Wait& wait : out.waits()) {
    if (wait.has_ranks()) awaited.insert(wait.ranks().own().group());
  }
  for (const Group& group : session.groups()) {
    v1::GroupSeat& seat = *out.add_groups();
    seat.set_group(group.plan().id);
    seat.set_rank(group.rank());
    if (awaited.erase(group.plan().id) == 0) continue;
    for (const GroupPlan::Member& member : group.plan().members) {
      seat.add_workers(member.worker);
      seat.add_addresses(member.address);
    }
  }
}

}  // namespace opchain::daemon
