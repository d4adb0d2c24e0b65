// The op that waits for all earlier ones. It looks for them itself, so they pay nothing for it.
#include <algorithm>
#include <list>

#include "daemon/runtime/ops/session_ops.h"
#include "daemon/runtime/session.h"

namespace opchain::daemon {
namespace {

// An unfinished op that `sync` must wait for: the latest, as likely the last to end.
Op* latest_earlier_op(const Op& sync) {
  const std::uint64_t scope = sync.attributes().scope;
  Op* latest = nullptr;
  const auto consider = [&](OpList& ops) {
    const auto found = std::find_if(ops.rbegin(), ops.rend(),
                                    [&](const Op& op) { return op.arrival < sync.arrival; });
    if (found != ops.rend() && (latest == nullptr || found->arrival > latest->arrival)) {
      latest = &*found;
    }
  };
  for (Chain& chain : sync.session.chains()) {
    if (scope != 0 && chain.scope != scope) continue;
    consider(chain.queue);
    consider(chain.posted);
  }
  return latest;
}

// Ops that have ended may still be running on a GPU.
void drain_streams(Op& sync, std::list<Completion>& drains) {
  const std::uint64_t scope = sync.attributes().scope;
  const auto drain = [&](const std::unique_ptr<Stream>& stream, std::uint64_t own_scope) {
    if (stream == nullptr || (scope != 0 && own_scope != scope)) return;
    const std::optional<Status> ended = stream->drain(sync.abandoned, drains.emplace_back(sync));
    if (ended && ended->ok()) drains.pop_back();
    if (ended && !ended->ok()) drains.back().signal(*ended);
  };
  for (const Chain& chain : sync.session.chains()) {
    for (const std::unique_ptr<Stream>& stream : chain.streams) drain(stream, chain.scope);
  }
  for (const auto& leftover : sync.session.leftovers()) drain(leftover.stream, leftover.scope);
}

}  // namespace

Activity run_sync(Op& op) {
  // Otherwise an op that arrived earlier could be waiting for this one.
  if (op.chain->name != 0 || op.chain->tail != 0 || op.chain->ops() > 1) {
    co_return invalid("it takes no chain ids");
  }
  while (Op* const earlier = op.stopped() ? nullptr : latest_earlier_op(op)) {
    earlier->followers.push_back(op);
    co_await op.until(Wait::kEarlierOps, [&] { return !op.is_linked(); });
  }
  std::list<Completion> drains;
  drain_streams(op, drains);
  Status status;
  for (Completion& drained : drains) {
    co_await drained.wait(Wait::kDevice);
    if (status.ok()) status = drained.status();
  }
  co_return status;
}

}  // namespace opchain::daemon
