#include "daemon/runtime/mirror.h"

#include "daemon/runtime/ops/launch.h"

namespace opchain::daemon {

// The scheduler asks once each time that the op is woken, which is when the part is to go on.
bool Nested::met() const {
  if (!awaited_->met()) return false;
  part_.resume();
  if (part_.done()) return true;
  await_suspend({});
  return false;
}

bool Mirror::is_needed(const Entry& entry) const {
  return !on_host(op_) && !entry.group->takes_device_memory(entry.contribution.call);
}

Mirror::Pair Mirror::replace(HeldBytes& buffer, Ref<Storage> host) const {
  const TensorSpec spec{DType::kUInt8, {static_cast<std::int64_t>(buffer.bytes)}};
  Pair pair{{dense_view(spec, buffer.data), buffer.storage, op_.device},
            {dense_view(spec, host->data()), std::move(host), kHostDevice}};
  buffer = held_bytes(pair.host.view, pair.host.storage);
  return pair;
}

Activity Mirror::stand_in(Contribution& own) {
  std::vector<Pair> inputs;
  for (HeldBytes& input : own.inputs) {
    Result<Ref<Storage>> host = co_await Reservation(op_, input.bytes, kHostDevice);
    if (!host.ok()) co_return host.status();
    inputs.push_back(replace(input, std::move(*host)));
  }
  for (HeldBytes& output : own.outputs) {
    if (output.storage == nullptr) continue;
    // Group::passes_through().
    if (!inputs.empty() && output.storage == inputs[0].device.storage) {
      output = own.inputs[0];
      continue;
    }
    const Status placed = co_await Nested(op_, stand_in(output));
    if (!placed.ok()) co_return placed;
  }
  for (const Pair& input : inputs) {
    if (input.host.view.bytes() == 0) continue;
    const Crossing crossing{input.device, input.host};
    const Status copied = co_await Launch(op_, crossing);
    if (!copied.ok()) co_return copied;
  }
  co_return Status();
}

Activity Mirror::stand_in(HeldBytes& output) {
  Result<Ref<Storage>> host = co_await Reservation(op_, output.bytes, kHostDevice);
  if (host.ok()) outputs_.push_back(replace(output, std::move(*host)));
  co_return host.status();
}

Activity Mirror::copy_outputs(Status outcome) {
  for (const Pair& output : outputs_) {
    if (!outcome.ok() || output.host.view.bytes() == 0) continue;
    const Crossing crossing{output.host, output.device};
    outcome = co_await Launch(op_, crossing);
  }
  outputs_.clear();
  co_return outcome;
}

}  // namespace opchain::daemon
