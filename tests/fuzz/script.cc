#include "tests/fuzz/script.h"

#include "proto/convert.h"
#include "tests/fuzz/damage.h"

namespace opchain::fuzz {

std::uint64_t Script::write(std::string_view name, const Ids& inputs, const Attributes& attributes,
                            std::size_t outputs) {
  v1::Op& op = *batch().add_ops();
  op.set_name(std::string(name));
  op.mutable_inputs()->Add(inputs.begin(), inputs.end());
  wire::encode(attributes, *op.mutable_attributes());
  // The worker has a shorter way for an op with neither attributes nor a reply.
  if (op.attributes().ByteSizeLong() == 0) op.clear_attributes();
  if (!choices().flip()) op.set_reply(last_id_ + 1);

  const std::uint64_t first = last_id_ + 1;
  while (outputs-- > 0) op.add_outputs(++last_id_);
  if (name == "sync") return first;
  op.set_scope(chain_ + 1);
  op.set_in_chain(std::exchange(tails_[chain_], ++last_id_));
  op.set_out_chain(last_id_);
  return first;
}

void Script::end_batch(bool waits) {
  batch().set_ping(waits);
  batches_.emplace_back();
}

void Script::switch_chain() { chain_ = choices().below(tails_.size()); }

Value Script::add_handle(std::string_view name, const Attributes& attributes) {
  return {write(name, {}, attributes, 1)};
}

Value Script::upload(const TensorSpec& spec, std::size_t bytes) {
  const Value value = add("upload", {}, {spec.dtype, spec.shape}, {spec})[0];
  last_op().set_data(noise(std::min(bytes, spec.bytes()), value.id));
  return value;
}

void Script::forget(std::uint64_t id) {
  std::erase_if(values(), [&](const Value& value) { return value.id == id; });
}

void Script::release() {
  if (batch().ops().empty() || last_op().inputs().empty()) return;
  const std::uint64_t id = choices().among(last_op().inputs());
  if (id == 0) return;
  last_op().add_release(id);
  forget(id);
}

void Script::disturb() {
  enum Way { kFree, kFreeAny, kEndChain, kCancel, kDeadline, kReorder, kDamage, kDamageBatch };
  Choices& choices = this->choices();
  auto& ops = *batch().mutable_ops();
  if (ops.empty()) return;
  switch (choices.pick({kFree, kFreeAny, kEndChain, kCancel, kDeadline, kReorder, kReorder, kDamage,
                        kDamage, kDamage, kDamage, kDamageBatch})) {
    case kFree:
      if (values().empty()) return;
      batch().add_frees(choices.among(values()).id);
      return forget(*batch().frees().rbegin());
    case kFreeAny:
      return batch().add_frees(choices.below(last_id_ + 8));
    case kEndChain:
      return batch().add_frees(std::exchange(tails_[chain_], 0));
    case kCancel:
      // In a later batch, so that the ops may have begun.
      end_batch(false);
      tails_[chain_] = 0;
      return batch().add_cancels(chain_ + 1);
    case kDeadline:
      return last_op().set_timeout_us(choices.edge());
    case kReorder:
      return ops.SwapElements(static_cast<int>(choices.below(ops.size())), ops.size() - 1);
    case kDamage:
      return damage(last_op(), choices);
    case kDamageBatch:
      return damage(batch(), choices);
  }
}

}  // namespace opchain::fuzz
