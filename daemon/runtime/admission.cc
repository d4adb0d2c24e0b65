// How an op enters a session.
#include <algorithm>

#include "core/text.h"
#include "daemon/runtime/ops/session_ops.h"
#include "daemon/runtime/turns.h"
#include "daemon/runtime/worker.h"

namespace opchain::daemon {
namespace {

Status check_count(std::string_view what, std::size_t count, OpType::Range range) {
  if (count >= range.min && count <= range.max) [[likely]] {
    return {};
  }
  const char* const bound = range.min == range.max ? ""
                            : count < range.min    ? "at least "
                                                   : "at most ";
  return invalid("the number of {} must be {}{}, not {}", what, bound,
                 count < range.min ? range.min : range.max, count);
}

Status over_limit(std::string_view holder, std::size_t limit, std::string_view what) {
  return failure(ErrorCode::kLimitExceeded, "a {} has at most {} {}", holder, limit, what);
}

}  // namespace

// What an op defines must be new and exceed what it uses. That rules out cycles.
Status Session::check_ids(const OpRequest& request) const {
  Id highest_used = request.in_chain;
  for (const Id id : request.inputs) highest_used = std::max(highest_used, id);

  absl::InlinedVector<Id, 4> defined(request.outputs.begin(), request.outputs.end());
  if (request.out_chain != 0) defined.push_back(request.out_chain);
  if (!std::ranges::is_sorted(defined)) std::ranges::sort(defined);
  Id previous = 0;
  for (const Id id : defined) {
    if (id <= highest_used) {
      return invalid("it defines id {}, which doesn't exceed id {} that it uses", id, highest_used);
    }
    if (id == previous || !objects_.undefined(id)) return invalid("id {} is defined twice", id);
    previous = id;
  }

  // Searching a few is quicker than sorting them.
  std::vector<Id> sorted;
  if (request.release.size() > 16) [[unlikely]] {
    sorted.assign(request.inputs.begin(), request.inputs.end());
    std::ranges::sort(sorted);
  }
  for (const Id id : request.release) {
    if (id == 0 || !(sorted.empty() ? std::ranges::contains(request.inputs, id)
                                    : std::ranges::binary_search(sorted, id))) {
      return invalid("it releases id {}, which isn't one of its inputs", id);
    }
  }
  if (chains_.awaits(request.in_chain))
    return invalid("chain id {} is used twice", request.in_chain);
  return {};
}

Status Session::check_room(const OpRequest& request, const Chain* chain) const {
  const Limits& limits = worker_.limits();
  if (std::max({request.inputs.size(), request.outputs.size(), request.release.size()}) >
      Limits::kMaxOperands) {
    return over_limit("call", Limits::kMaxOperands, "inputs, and as many outputs");
  }
  if (request.credited && credited_ops_ >= limits.session_ops)
    return over_limit("session", limits.session_ops, "queued ops");
  if (request.credited && queued_bytes_ >= limits.session_bytes) {
    return over_limit("session", limits.session_bytes, "queued bytes");
  }
  if (chain == nullptr) {
    if (chains_.all().size() >= limits.max_chains) {
      return over_limit("session", limits.max_chains, "chains");
    }
  } else if (chain->ops() >= limits.chain_ops) {
    return over_limit("chain", limits.chain_ops, "queued ops");
  } else if (chain->credit_bytes >= limits.chain_bytes) {
    return over_limit("chain", limits.chain_bytes, "queued bytes");
  }
  if (objects_.size() + request.inputs.size() + request.outputs.size() > limits.max_objects) {
    const auto is_new = [&](Id id) { return id != 0 && objects_.find(id) == nullptr; };
    if (objects_.size() + std::ranges::count_if(request.inputs, is_new) +
            std::ranges::count_if(request.outputs, is_new) >
        limits.max_objects) {
      return over_limit("session", limits.max_objects, "objects");
    }
  }
  return {};
}

// Finds the op's type. A fault here fails the op's outputs, and leaves its chain intact.
Status Session::classify(const OpRequest& request, Op& op) const {
  op.definition = find_op(request.name);
  op.type = op.definition != nullptr ? &kTensorOp : find_session_op(request.name);
  if (op.type == nullptr) {
    const auto custom = worker_.custom_ops().find(request.name);
    op.type = &kCustomOp;
    if (custom == worker_.custom_ops().end()) {
      return invalid("there is no op called {}", quote(request.name));
    }
    op.ensure_extras().custom = &custom->second;
  }
  if (request.device >= accounts_.size()) return invalid("there is no device {}", request.device);
  if (op.definition == nullptr && !op.type->is_composite &&
      std::ranges::contains(request.inputs, Id{0})) {
    return invalid("it takes no scalars");
  }
  OPCHAIN_RETURN_IF_FAILED(check_count("inputs", request.inputs.size(), op.type->inputs));
  return check_count("outputs", request.outputs.size(), op.type->outputs);
}

Status Session::submit(OpRequest request) {
  Chain* const chain = chains_.find(request.in_chain);
  Status refusal = check_room(request, chain);
  if (refusal.ok()) refusal = check_ids(request);
  if (!refusal.ok()) [[unlikely]] {
    return worker_.error(refusal.code(),
                         fmt::format("refused op {}: {}", quote(request.name), refusal.message()));
  }

  // Its chain owns it from here, until finish().
  Op& op = *new Op(ready_, *this);
  op.extras = std::move(request.extras);
  op.arrival = worker_.tick();
  op.credit_bytes = request.credit_bytes;
  op.device = request.device;
  op.origin = request.origin;
  op.reported = request.reported;
  op.credited = request.credited;
  op.may_be_awaited = request.may_be_awaited;
  if (Status defect = classify(request, op); !defect.ok()) {
    op.ensure_extras().defect = std::move(defect);
  }
  if (op.extras != nullptr && !op.extras->turns.empty()) {
    if (Status defect = begin_turns(op); !defect.ok()) op.extras->defect = std::move(defect);
  }

  for (const Id id : request.inputs)
    op.inputs.push_back(id == 0 ? nullptr : objects_.use(id, heard_));
  for (const Id id : request.outputs) {
    op.outputs.push_back(objects_.define(id, heard_));
    op.outputs.back()->value.device = request.device;
  }
  op.release.assign(request.release.begin(), request.release.end());

  chains_.append(chain, op, request, heard_);
  if (!op.chain->stopped.ok()) [[unlikely]] {
    forgo_messages(op);
  }
  last_op_ = heard_;
  ++queued_ops_;
  credited_ops_ += op.credited;
  queued_bytes_ += op.credit_bytes;
  watch_placeholders();
  return {};
}

}  // namespace opchain::daemon
