#include "daemon/server/messages.h"

#include "core/text.h"
#include "daemon/transfer/carrier.h"
#include "proto/convert.h"

namespace opchain::daemon {
namespace {

std::span<const Id> ids(const google::protobuf::RepeatedField<std::uint64_t>& field) {
  return {field.data(), static_cast<std::size_t>(field.size())};
}

}  // namespace

OpRequest decode(v1::Op& op) {
  OpRequest request{
      .name = op.name(),
      .device = op.device(),
      .inputs = ids(op.inputs()),
      .outputs = ids(op.outputs()),
      .release = ids(op.release()),
      .in_chain = op.in_chain(),
      .out_chain = op.out_chain(),
      .scope = op.scope(),
      .origin = op.origin(),
      .timeout = wire::timeout_of(op.timeout_us()),
      .credit_bytes = wire::credit_bytes(op),
      .may_be_awaited = op.may_be_awaited(),
  };
  if (!op.has_attributes() && op.data().empty() && !op.has_seen() && !op.has_graph() &&
      op.reply() == 0 && op.turns().empty()) {
    return request;
  }

  OpExtras& extras = *(request.extras = std::make_unique<OpExtras>());
  if (op.has_attributes()) extras.defect = wire::decode(op.attributes(), extras.attributes);
  if (op.has_graph() && extras.defect.ok()) {
    extras.defect = wire::decode(op.graph(), *(extras.graph = std::make_unique<Graph>()));
  }
  if (!op.data().empty()) extras.data = std::move(*op.mutable_data());
  extras.has_seen = op.has_seen();
  extras.seen_through = op.seen().through();
  extras.seen_errors.assign(op.seen().errors().begin(), op.seen().errors().end());
  for (const v1::Turn& turn : op.turns()) {
    if (extras.turns.size() == Limits::kMaxGroups) break;
    extras.turns.push_back({turn.group(), turn.sequence(), turn.lockstep(), turn.call()});
  }
  return request;
}

Status take_work(v1::Batch& batch, Session& session, absl::FunctionRef<Status(v1::Op&)> submit) {
  for (v1::Op& op : *batch.mutable_ops()) OPCHAIN_RETURN_IF_FAILED(submit(op));
  for (const v1::Turn& turn : batch.abstentions()) {
    session.abstain(turn.group(), turn.sequence(), turn.cancelled());
  }
  for (const Id group : batch.broken_groups()) session.abandon(group);
  for (const Id id : batch.frees()) OPCHAIN_RETURN_IF_FAILED(session.free(id));
  for (const std::uint64_t scope : batch.cancels()) session.cancel(scope);
  return {};
}

void encode(Outcome outcome, v1::Result& out) {
  if (!outcome.status.ok()) return wire::encode(outcome.status, *out.mutable_error());
  for (const TensorInfo& info : outcome.specs) wire::encode(info, *out.add_specs());
  out.set_data(std::move(outcome.data));
  if (outcome.specs.size() > 1 && out.ByteSizeLong() > Limits::kMaxMessageBytes / 2) {
    out.clear_specs();
    wire::encode(failure(ErrorCode::kLimitExceeded,
                         "the list of {} tensors is too long to send; load them by name",
                         outcome.specs.size()),
                 *out.mutable_error());
  }
}

void encode(const ClientInfo& client, v1::ClientInfo& out) {
  out.set_job_id(client.job_id);
  out.set_job_name(client.job_name);
  out.set_host(client.host);
  out.set_pid(client.pid);
}

void encode(const Worker::Place& place, v1::DeviceInfo& out) {
  out.set_name(place.device->name());
  out.set_description(place.device->description());
  out.set_memory_limit_bytes(place.memory->limit_bytes());
}

void encode(const CustomOps& ops, google::protobuf::RepeatedPtrField<v1::CustomOpInfo>& out) {
  for (const auto& [name, op] : ops) {
    v1::CustomOpInfo& info = *out.Add();
    info.set_name(name);
    info.set_summary(printable(op.definition().summary));
    info.set_inputs(op.definition().input_count);
    info.set_outputs(op.definition().output_count);
  }
}

Result<ElementRange> element_range(const TensorSpec& spec, std::uint64_t offset,
                                   std::uint64_t length) {
  const std::size_t item = item_size(spec.dtype);
  if (offset > spec.bytes() || length > spec.bytes() - offset || (offset | length) % item != 0) {
    return invalid("{} bytes at offset {} aren't whole elements of {}", length, offset,
                   to_string(spec));
  }
  const auto first = static_cast<std::int64_t>(offset / item);
  return ElementRange{first,
                      length == 0 ? spec.size() : first + static_cast<std::int64_t>(length / item)};
}

Chunker::Chunker(Loop& loop, Carrier& carrier, const std::atomic<bool>& abandoned,
                 Result<HeldTensor> tensor, std::uint64_t offset, std::uint64_t length)
    : loop_(loop), carrier_(carrier), abandoned_(abandoned), tensor_(std::move(tensor)) {
  if (!tensor_.ok()) return;
  const Result<ElementRange> range = element_range(tensor_->view, offset, length);
  if (!range.ok()) {
    tensor_ = range.status();
    return;
  }
  position_ = range->first;
  end_ = range->end;
}

wire::Async<const v1::Chunk*> Chunker::next() {
  const bool first = !std::exchange(begun_, true);
  if (!tensor_.ok()) {
    wire::encode(tensor_.status(), *chunk_.mutable_error());
    co_return first ? &chunk_ : nullptr;
  }
  if (!first && position_ == end_) co_return nullptr;
  // It may be abandoned while its device copies.
  const HeldTensor tensor = *tensor_;
  const TensorView& view = tensor.view;

  chunk_.clear_spec();
  if (first) wire::encode(view, *chunk_.mutable_spec());
  const std::size_t item = item_size(view.dtype);
  const std::int64_t count =
      std::min(static_cast<std::int64_t>(Limits::kChunkBytes / item), end_ - position_);
  std::string& data = *chunk_.mutable_data();
  data.resize(static_cast<std::size_t>(count) * item);
  auto* const out = reinterpret_cast<std::byte*>(data.data());
  if (carrier_.stages(tensor.device)) {
    const Status status =
        co_await carrier_.read(tensor.device, view, position_, count, out, abandoned_);
    co_await wire::GoTo(loop_);
    if (!status.ok()) {
      tensor_ = status;
      chunk_.Clear();
      wire::encode(status, *chunk_.mutable_error());
    }
  } else {
    copy_elements(view, position_, count, out);
  }
  position_ += count;
  co_return &chunk_;
}

}  // namespace opchain::daemon
