#include "daemon/runtime/turns.h"

#include <algorithm>

#include "daemon/runtime/ops/placement.h"
#include "daemon/runtime/worker.h"

namespace opchain::daemon {
namespace {

Status begin_turn(Op& op, Turn& turn) {
  const Object* const object = op.session.objects().find(turn.group_id);
  if (object == nullptr || object->group == nullptr || !object->group->joined()) {
    return invalid("object {} is not a group that has joined", turn.group_id);
  }
  OPCHAIN_RETURN_IF_FAILED(*object->group->joined());
  if (turn.sequence != 0) OPCHAIN_RETURN_IF_FAILED(object->group->begin_turn(turn.sequence));
  turn.group = object->group;
  return check_device(op, *object);
}

}  // namespace

Status begin_turns(Op& op) {
  Status first;
  for (Turn& turn : op.extras->turns) {
    const Status status = begin_turn(op, turn);
    if (first.ok()) first = status;
    op.in_lockstep = op.in_lockstep || turn.lockstep;
  }
  return first;
}

void end_collectives(Op& op, const Status& status) {
  for (Turn& turn : op.extras->turns) {
    if (turn.group == nullptr || turn.sequence == 0) continue;
    // A collective by itself says that it is the last.
    const bool has_told = op.type->collective && turn.steps > 0;
    turn.group->end_turn({std::exchange(turn.sequence, 0), turn.steps}, status, !has_told);
  }
}

void end_turns(Op& op, const Status& status) {
  end_collectives(op, status);
  if (status.ok()) return;
  const std::optional<Collective> kind = op.type->collective;
  const std::optional<Part>& part = op.attributes().part;
  for (Turn& turn : op.extras->turns) {
    if (turn.group == nullptr) continue;
    if (kind == Collective::kSend && !op.posted && part &&
        static_cast<std::uint32_t>(part->root) < turn.group->ranks()) {
      const Contribution send{
          .call = {.kind = *kind, .root = part->root}, .tag = part->tag, .scope = op.chain->scope};
      turn.group->decline(send, status);
    }
    if (!op.stopped()) {
      if (!kind && !turn.running) turn.group->abandon(status);
    } else if (op.chain->scope != 0 && kind.value_or(Collective::kRecv) == Collective::kRecv) {
      turn.group->forget_scope(op.chain->scope);
    }
  }
}

Result<Entry> enter(Op& op, const Part& part, Agreement call, std::uint32_t origin) {
  auto& turns = op.ensure_extras().turns;
  Turn* const turn = std::ranges::find(turns, part.group, &Turn::group_id);
  const bool numbered = !is_message(call.kind);
  if (turn == turns.end() || (numbered && turn->sequence == 0)) {
    return invalid("the op has no turn in group {}", part.group);
  }
  Group& group = *turn->group;
  if (part.rank != group.rank() || part.ranks != group.ranks()) {
    return invalid("this is rank {} of {}, not {} of {}", group.rank(), group.ranks(), part.rank,
                   part.ranks);
  }
  if (numbered && turn->steps == UINT32_MAX) {
    return failure(ErrorCode::kLimitExceeded, "one op has at most {} collectives", UINT32_MAX);
  }
  const Key key = numbered ? Key{turn->sequence, turn->steps++} : Key();
  return Entry{
      &group,
      {std::move(call), key, op.type->collective.has_value(), part.tag, op.chain->scope, origin}};
}

bool is_over(Op& op, Exchange& exchange) {
  if (op.stopped() && !exchange.outcome()) exchange.fail(blame(op, op.chain->stopped));
  return exchange.outcome().has_value();
}

}  // namespace opchain::daemon
