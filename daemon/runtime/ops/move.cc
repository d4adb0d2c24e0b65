// The op that takes a tensor from one device of the worker to another.
#include "daemon/runtime/ops/launch.h"
#include "daemon/runtime/ops/session_ops.h"

namespace opchain::daemon {

Activity run_move(Op& op) {
  op.chain->post(op);
  Object& input = *op.inputs[0];
  while (!input.resolved() && !op.stopped()) {
    co_await news_of(op, input);
  }
  if (!input.error.ok() || op.stopped()) co_return input.error;
  if (input.value.device == op.device) {
    co_return invalid("object {} is on device {} already", input.id, op.device);
  }

  Object& output = *op.outputs[0];
  output.describe(input.value.view);
  Result<Ref<Storage>> storage = co_await Reservation(op, input.value.view.bytes());
  if (!storage.ok()) co_return storage.status();
  output.place(std::move(*storage));
  const Crossing crossing{input.value, output.value};
  co_return co_await Launch(op, crossing);
}

}  // namespace opchain::daemon
