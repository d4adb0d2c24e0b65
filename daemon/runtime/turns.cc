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

// Null if the op has no turn that has begun in that group.
const Turn* turn_of(const Op& op, const Part& part) {
  const Turn* const turn = std::ranges::find(op.extras->turns, part.group, &Turn::group_id);
  return turn == op.extras->turns.end() || turn->group == nullptr ? nullptr : turn;
}

// `repeats` is for one in a branch or a loop, of which nobody can tell how many there would be.
void decline_message(const Op& op, Collective kind, const Part& part, bool repeats,
                     const Status& why) {
  const Turn* const turn = turn_of(op, part);
  if (turn == nullptr) return;
  if (kind == Collective::kSend && repeats) {
    // If the call is the whole group's, its recvs are stopped too.
    if (!turn->lockstep) turn->group->abandon(why);
  } else if (kind == Collective::kRecv ||
             static_cast<std::uint32_t>(part.root) < turn->group->ranks()) {
    turn->group->decline({.call = {.kind = kind, .root = part.root},
                          .lockstep_call = turn->call,
                          .repeats = repeats,
                          .tag = part.tag,
                          .scope = op.chain->scope},
                         why);
  }
}

// Nothing unless it is a send or a recv.
std::optional<Collective> message_of(const GraphNode& node) {
  if (node.kind != NodeKind::kCollective) return std::nullopt;
  const std::optional<Collective> kind = find_collective(node.name);
  return is_message(*kind) ? kind : std::nullopt;
}

void decline_rest(const Op& op, const Graph& graph, const Status& why) {
  std::size_t to_skip = op.extras->messages_begun;
  const auto decline = [&](const GraphNode& node, bool repeats) {
    if (const std::optional<Collective> kind = message_of(node))
      decline_message(op, *kind, *node.attributes.part, repeats, why);
  };
  for (const GraphNode& node : graph.nodes) {
    if (to_skip > 0) {
      to_skip -= message_of(node).has_value();
      continue;
    }
    decline(node, false);
    for (const auto& body : node.bodies)
      body->for_each_node([&](const GraphNode& inner) { decline(inner, true); });
  }
}

// For an op that has been stopped, or a send that has failed. It does nothing for a call whose
// function isn't defined.
void settle_messages(Op& op, const Status& why) {
  if (op.extras->messages_settled) return;
  if (const std::optional<Collective> kind = op.type->collective) {
    const std::optional<Part>& part = op.attributes().part;
    if (is_message(*kind) && !op.posted && part) decline_message(op, *kind, *part, false, why);
  } else {
    const Object* const callee = op.inputs.empty() ? nullptr : op.inputs[0].get();
    if (callee == nullptr || callee->function == nullptr) return;
    decline_rest(op, callee->function->graph(), why);
  }
  op.extras->messages_settled = true;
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

void forgo_messages(Op& op) {
  // Without a scope, each would get a failure of its own. Their ends share one.
  if (op.extras == nullptr || op.extras->turns.empty() || op.chain->scope == 0) return;
  op.abandon();
  settle_messages(op, blame(op, op.chain->stopped));
}

void end_turns(Op& op, const Status& status) {
  end_collectives(op, status);
  if (status.ok()) return;
  if (op.stopped() || op.type->collective == Collective::kSend) settle_messages(op, status);
  if (op.type->collective || op.extras->messages_settled) return;
  for (const Turn& turn : op.extras->turns) {
    if (turn.group != nullptr) turn.group->abandon(status);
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
  return Entry{&group,
               {.call = std::move(call),
                .key = key,
                .last = op.type->collective.has_value(),
                .lockstep_call = turn->call,
                .tag = part.tag,
                .scope = op.chain->scope,
                .origin = origin}};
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
