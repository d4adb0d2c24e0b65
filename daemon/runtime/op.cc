#include "daemon/runtime/op.h"

#include "daemon/runtime/worker.h"

namespace opchain::daemon {

std::string describe(const Op& op) {
  if (op.name() == "call") {
    const Object* const callee = op.inputs.empty() ? nullptr : op.inputs[0].get();
    return callee && callee->function ? "call of " + callee->function->graph().name : "call";
  }
  absl::InlinedVector<const TensorSpec*, 4> specs;
  for (const Ref<Object>& input : op.inputs) {
    if (input != nullptr && !input->described) return std::string(op.name());
    specs.push_back(input == nullptr ? nullptr : &input->value.view);
  }
  if (!specs.empty()) return describe_call(op.name(), op.attributes(), specs);
  if (op.outputs.size() == 1 && op.outputs[0]->described) {
    return fmt::format("{} of {}", op.name(), to_string(op.outputs[0]->value.view));
  }
  return std::string(op.name());
}

std::string_view Op::name() const {
  if (definition != nullptr) return definition->name;
  if (type->collective) return to_string(*type->collective);
  return extras != nullptr && extras->custom != nullptr ? extras->custom->definition().name
                                                        : type->name;
}

const Attributes& Op::attributes() const {
  return extras != nullptr ? extras->attributes : kNoAttributes;
}

OpExtras& Op::ensure_extras() {
  if (extras == nullptr) extras = std::make_unique<OpExtras>();
  return *extras;
}

void Completion::signal(Status status) {
  op_.session.worker().loop().post([this, status = std::move(status)] {
    status_ = status;
    op_.wake();
  });
}

Status blame(const Op& op, const Status& cause) {
  if (cause.details().id != 0) return cause;
  return blame(op, cause, {describe(op), op.name(), op.origin});
}

Status blame(const Op& op, const Status& cause, const Culprit& culprit) {
  Worker& worker = op.session.worker();
  const bool timed_out =
      op.stopped() && cause.code() == ErrorCode::kDeadlineExceeded && op.chain->scope != 0;
  // All that the loss of a device fails is one failure, too.
  const std::uint64_t id =
      cause.code() == ErrorCode::kDeviceLost ? worker.incarnation() | 1 : worker.next_failure_id();
  const std::string& at_fault = cause.details().worker;
  return Status(ErrorDetails{
      .code = cause.code(),
      .message = fmt::format("{} on worker {}: {}", culprit.call, worker.name(), cause.message()),
      .op = std::string(culprit.name),
      .worker = at_fault.empty() ? worker.name() : at_fault,
      .id = timed_out ? deadline_failure_id(op.chain->scope) : id,
      .cause = cause.details().cause,
      .origin = cause.details().origin != 0 ? cause.details().origin : culprit.origin,
  });
}

}  // namespace opchain::daemon
