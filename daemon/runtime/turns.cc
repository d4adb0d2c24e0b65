#include "daemon/runtime/turns.h"

#include <algorithm>

#include "core/graph/graph.h"
#include "daemon/runtime/graph/function.h"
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

// Null if the op has no turn in that group.
Group* group_of(const Op& op, const Part& part) {
  const Turn* const turn = std::ranges::find(op.extras->turns, part.group, &Turn::group_id);
  return turn == op.extras->turns.end() ? nullptr : turn->group.get();
}

void decline_send(const Op& op, const Part& part, const Status& why) {
  Group* const group = group_of(op, part);
  if (group == nullptr || static_cast<std::uint32_t>(part.root) >= group->ranks()) return;
  group->decline({.call = {.kind = Collective::kSend, .root = part.root},
                  .tag = part.tag,
                  .scope = op.chain->scope},
                 why);
}

bool is_send(const GraphNode& node) {
  return node.kind == NodeKind::kCollective && find_collective(node.name) == Collective::kSend;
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

void forgo_sends(Op& op, const Graph& graph, std::size_t begun) {
  const Status why = op.chain->stopped = blame(op, op.chain->stopped);
  std::size_t sends = 0;
  for (const GraphNode& node : graph.nodes) {
    if (is_send(node) && ++sends > begun) decline_send(op, *node.attributes.part, why);
    // Nobody can tell how many a branch or a loop would have made. If the call is the whole
    // group's, its recvs are stopped too.
    const auto give_up = [&](const GraphNode& inner) {
      Group* const group = is_send(inner) ? group_of(op, *inner.attributes.part) : nullptr;
      if (group != nullptr && !op.in_lockstep) group->abandon(why);
    };
    for (const auto& body : node.bodies) body->for_each_node(give_up);
  }
}

void end_turns(Op& op, const Status& status) {
  end_collectives(op, status);
  if (status.ok()) return;
  const std::optional<Collective> kind = op.type->collective;
  const std::optional<Part>& part = op.attributes().part;
  if (kind == Collective::kSend && !op.posted && part) decline_send(op, *part, status);
  const bool never_ran = !kind && !op.extras->turns[0].running;
  const Object* const callee = never_ran && !op.inputs.empty() ? op.inputs[0].get() : nullptr;
  const bool knows_sends = op.stopped() && callee != nullptr && callee->function != nullptr;
  if (knows_sends) forgo_sends(op, callee->function->graph(), 0);
  for (Turn& turn : op.extras->turns) {
    if (turn.group == nullptr) continue;
    if (never_ran && !knows_sends && !(op.stopped() && op.in_lockstep)) turn.group->abandon(status);
    if (op.stopped() && op.chain->scope != 0 &&
        kind.value_or(Collective::kRecv) == Collective::kRecv) {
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

void account_for(const Op& op, const Exchange& exchange) {
  Worker& worker = op.session.worker();
  if (exchange.outcome()->ok()) {
    const Contribution& own = exchange.progress().own;
    worker.counters().sent_bytes += total_bytes(own.inputs);
    worker.counters().received_bytes += total_bytes(own.outputs);
  }
  if (Observer* const observer = worker.observer()) observer->has_exchanged(op, exchange);
}

}  // namespace opchain::daemon
