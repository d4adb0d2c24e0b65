// The ops that bring a tensor in from a client, whole or in pieces.
#include "core/text.h"
#include "daemon/runtime/ops/launch.h"
#include "daemon/runtime/ops/session_ops.h"

namespace opchain::daemon {
namespace {

bool has_queued_append(const Op& upload) {
  return std::ranges::any_of(upload.chain->queue, [&](const Op& op) {
    return op.type->run == run_append && std::ranges::contains(op.inputs, upload.outputs[0]);
  });
}

// Whether the client has freed an unfinished upload, as it does when it is interrupted.
bool given_up(const Op& upload) {
  return upload.session.objects().find(upload.outputs[0]->id) == nullptr &&
         !has_queued_append(upload);
}

// An append behind an op that waits for an input doesn't count: that may be waiting for the upload.
bool may_go_on(const Op& upload) {
  return upload.session.interrupted() || upload.extras->filling ||
         (has_queued_append(upload) && upload.chain->queue.front().wait != Wait::kInput);
}

// Counts `data` as part of an upload's output, and says where it is to go.
Result<std::byte*> admit(Op& upload, std::string& data) {
  const TensorView& view = upload.outputs[0]->value.view;
  std::size_t& received = upload.extras->received_bytes;
  if (upload.extras->filling) return invalid("its data is coming over a bulk connection");
  if (data.size() > view.bytes() - received) {
    return invalid("{} has {} bytes, and {} were sent", to_string(view), view.bytes(),
                   received + data.size());
  }
  if (view.dtype == DType::kBool) normalize_bools(std::as_writable_bytes(std::span(data)));
  upload.session.worker().counters().received_bytes += data.size();
  return view.data + std::exchange(received, received + data.size());
}

// Of the op's own data.
Write write_to(std::byte* destination, const Op& op) {
  return {std::as_bytes(std::span(op.extras->data)), destination, op.abandoned};
}

// Null unless that object is an upload which has its storage and lacks data.
Op* find_upload(Chain& chain, Id id) {
  const auto found = std::ranges::find_if(chain.posted, [&](const Op& op) {
    return op.type->run == run_upload && op.outputs[0]->id == id;
  });
  return found == chain.posted.end() ? nullptr : &*found;
}

Op* find_upload(Session& session, Id id) {
  for (Chain& chain : session.chains()) {
    if (Op* const upload = find_upload(chain, id)) return upload;
  }
  return nullptr;
}

}  // namespace

Activity run_upload(Op& op) {
  if (!op.attributes().dtype) co_return invalid("it needs a dtype");
  const TensorSpec spec{*op.attributes().dtype, op.attributes().shape};
  if (Status status = validate(spec); !status.ok()) co_return status;
  op.outputs[0]->describe(spec);
  Result<Ref<Storage>> storage = co_await Reservation(op, spec.bytes());
  if (!storage.ok()) co_return storage.status();
  op.outputs[0]->place(std::move(*storage));

  OpExtras& extras = *op.extras;
  const Result<std::byte*> start = admit(op, extras.data);
  if (!start.ok()) co_return start.status();
  extras.defect = co_await Launch(op, write_to(*start, op));
  const auto over = [&] {
    return extras.received_bytes == spec.bytes() || !extras.defect.ok() || op.stopped();
  };
  if (!over()) {
    op.chain->post(op);
    // A fill may be waiting for the storage.
    wake_all(op.outputs[0]->waiters);
  }

  Loop& loop = op.session.worker().loop();
  while (!over()) {
    Timer timer;
    timer.set(loop, loop.now() + op.session.worker().limits().placeholder_timeout,
              [&op] { op.wake(); });
    if (given_up(op)) co_return failure(ErrorCode::kCancelled, "it was freed before it was whole");
    co_await news_of(op, *op.outputs[0], Wait::kUpload);
    if (!over() && !timer.pending() && !may_go_on(op)) {
      co_return failure(ErrorCode::kUnknown, "only {} of {} bytes arrived in time",
                        extras.received_bytes, spec.bytes());
    }
  }
  co_return extras.defect;
}

Activity run_append(Op& op) {
  const Ref<Object>& target = op.inputs[0];
  Op* upload = find_upload(*op.chain, target->id);
  if (upload == nullptr && !target->error.ok()) co_return target->error;
  if (upload == nullptr) {
    co_return invalid("object {} is not an unfinished upload of this chain", target->id);
  }
  if (!upload->extras->defect.ok()) co_return upload->extras->defect;

  const Result<std::byte*> destination = admit(*upload, op.ensure_extras().data);
  Status status = destination.status();
  op.device = upload->device;
  if (status.ok()) status = co_await Launch(op, write_to(*destination, op));
  if (!status.ok() && !op.stopped()) status = blame(op, status);
  // It may have ended meanwhile.
  upload = find_upload(*op.chain, target->id);
  if (upload == nullptr) co_return status;
  if (!status.ok()) upload->extras->defect = status;
  upload->wake();
  co_return status;
}

Activity run_fill(Op& op) {
  if (op.credited) co_return invalid("it stands for a PUT, and can't be sent");
  Object& target = *op.inputs[0];
  while (target.value.storage == nullptr && !target.resolved() && !op.stopped()) {
    co_await news_of(op, target);
  }
  if (!target.error.ok() || op.stopped()) co_return target.error;
  const HeldTensor value = target.value;
  const Settling settling{value, Access::kWrite};
  const Status settled = co_await Launch(op, settling);
  if (!settled.ok() || op.stopped()) co_return settled;
  Op* const upload = find_upload(op.session, target.id);
  if (upload == nullptr || upload->extras->received_bytes > 0 ||
      std::exchange(upload->extras->filling, true)) {
    co_return invalid("object {} is not an upload that has had no data", target.id);
  }
  op.extras->outcome.value = value;
  co_return Status();
}

void end_fill(Session& session, Id id, bool is_whole) {
  Op* const upload = find_upload(session, id);
  if (upload == nullptr) return;
  // The client sends it again under another id, so this is no failure to report.
  if (!is_whole) upload->extras->defect = failure(ErrorCode::kCancelled, "its connection broke");
  if (is_whole) {
    upload->extras->received_bytes = upload->outputs[0]->value.view.bytes();
    session.worker().counters().received_bytes += upload->extras->received_bytes;
  }
  upload->wake();
}

}  // namespace opchain::daemon
