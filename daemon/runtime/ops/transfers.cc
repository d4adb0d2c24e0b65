// The ops that hand tensors out to clients and peers, and bring them in from peers.
#include "core/text.h"
#include "daemon/runtime/ops/launch.h"
#include "daemon/runtime/ops/session_ops.h"

namespace opchain::daemon {
namespace {

void reply_with_spec(Op& op, const TensorSpec& spec) {
  op.ensure_extras().outcome.specs.push_back(spec.info());
}

}  // namespace

Activity run_fetch(Op& op) {
  const TensorView& view = op.inputs[0]->value.view;
  if (view.bytes() > Limits::kMaxInlineFetchBytes) {
    co_return failure(ErrorCode::kLimitExceeded, "a tensor over {} needs the Fetch call",
                      format_bytes(Limits::kMaxInlineFetchBytes));
  }
  reply_with_spec(op, view);
  std::string& data = op.extras->outcome.data;
  data.resize(view.bytes());
  op.session.worker().counters().sent_bytes += data.size();
  const Read read{view, 0, view.size(), reinterpret_cast<std::byte*>(data.data()), op.abandoned};
  op.device = op.inputs[0]->value.device;
  co_return co_await Launch(op, read);
}

Activity run_describe(Op& op) {
  Object& input = *op.inputs[0];
  const auto known = [&] { return input.described || input.resolved(); };
  while (!known() && !op.stopped()) {
    co_await news_of(op, input);
  }
  if (input.error.ok()) reply_with_spec(op, input.value.view);
  co_return input.error;
}

Activity run_export(Op& op) {
  const HeldTensor& value = op.inputs[0]->value;
  reply_with_spec(op, value.view);
  if (op.outputs.empty()) {
    const Settling settling{value, Access::kRead};
    const Status settled = co_await Launch(op, settling);
    if (!settled.ok()) co_return settled;
    op.extras->outcome.value = value;
  } else {
    op.outputs[0]->share(value);
    op.session.objects().hold_export(*op.outputs[0], op.arrival);
  }
  co_return Status();
}

Activity run_import(Op& op) {
  if (!op.attributes().peer) co_return invalid("it needs a peer");
  op.chain->post(op);
  const std::unique_ptr<Download> download =
      op.session.worker().peers().download(*op.attributes().peer, [&op] { op.wake(); });
  const auto over = [&] { return download->outcome() || op.stopped(); };

  co_await op.until(Wait::kPeer, [&] { return download->spec() || over(); });
  if (!over()) {
    op.outputs[0]->describe(*download->spec());
    Result<Ref<Storage>> storage = co_await Reservation(op, download->spec()->bytes());
    if (!storage.ok()) co_return storage.status();
    op.outputs[0]->place(std::move(*storage));
    const Settling settling{op.outputs[0]->value, Access::kWrite};
    const Status settled = co_await Launch(op, settling);
    if (!settled.ok()) co_return settled;
    if (!over()) download->receive_into(op.outputs[0]->value);
    co_await op.until(Wait::kPeer, over);
    if (download->outcome() && download->outcome()->ok()) {
      op.session.worker().counters().received_bytes += download->spec()->bytes();
    }
  }
  co_return download->outcome().value_or(Status());
}

}  // namespace opchain::daemon
