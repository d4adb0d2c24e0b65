// The ops that make groups, and ask about them.
#include "daemon/runtime/ops/session_ops.h"
#include "daemon/runtime/worker.h"

namespace opchain::daemon {
namespace {

Result<Group*> group_of(const Op& op) {
  if (op.inputs[0]->group == nullptr)
    return invalid("its input must be the output of a group.create");
  return op.inputs[0]->group.get();
}

}  // namespace

Activity run_create_group(Op& op) {
  if (op.attributes().plan == nullptr) return invalid("it needs a plan");
  const Worker& worker = op.session.worker();
  Result<Ref<Group>> group = worker.groups().create(
      *op.attributes().plan, &op.session.account(kHostDevice), *worker.places()[op.device].device);
  if (!group.ok()) return group.status();
  OPCHAIN_RETURN_IF_FAILED(make_handle(op));
  op.session.groups().push_back(**group);
  op.outputs[0]->group = std::move(*group);
  return Status();
}

Activity run_join_group(Op& op) {
  const Result<Group*> group = group_of(op);
  if (!group.ok()) co_return group.status();
  for ((*group)->join(op); !(*group)->joined() && !op.stopped(); (*group)->join(op)) {
    co_await op.until(Wait::kRanks, [&] { return !op.is_linked(); });
  }
  co_return (*group)->joined().value_or(Status());
}

Activity run_report_group(Op& op) {
  const Result<Group*> group = group_of(op);
  if (group.ok()) op.ensure_extras().outcome.data = (*group)->report();
  return group.status();
}

}  // namespace opchain::daemon
