// Collectives, sends and recvs that are ops by themselves.
#include "daemon/runtime/mirror.h"
#include "daemon/runtime/ops/launch.h"
#include "daemon/runtime/ops/session_ops.h"

namespace opchain::daemon {
namespace {

// A chain begins no more collectives while those under way weigh this much. Running further ahead
// would only spread their outputs over more memory than the cache holds.
constexpr std::size_t kMaxWeight = 2 * kMiB;
constexpr std::size_t kLeastWeight = 32 * kKiB;
// While none of them has been agreed, they may be waiting for a later op of this very chain.
constexpr std::chrono::milliseconds kLongestHold{100};

Status check_call(Op& op, Agreement& call) {
  absl::InlinedVector<const TensorSpec*, 4> inputs;
  for (const Ref<Object>& input : op.inputs) {
    OPCHAIN_RETURN_IF_FAILED(check_device(op, *input));
    inputs.push_back(&input->value.view);
  }
  FewSpecs outputs;
  OPCHAIN_RETURN_IF_FAILED(infer(*op.type->collective, op.attributes(), inputs, call, outputs));
  const bool is_open = call.kind == Collective::kRecv && call.wholes.empty();
  const std::size_t count = is_open ? 1 + (call.root == Part::kAnyRank) : outputs.size();
  if (op.outputs.size() != count)
    return invalid("it gives {} outputs, not {}", count, op.outputs.size());
  for (std::size_t n = 0; n < outputs.size(); ++n) op.outputs[n]->describe(outputs[n]);
  if (is_open && count == 2) op.outputs[1]->describe({DType::kInt64, {}});
  return {};
}

// Only where all ranks have issued their calls together is it safe to hold a large one back.
std::size_t weight_of(const Op& op, const Agreement& call) {
  if (is_message(call.kind)) return 0;
  std::size_t bytes = 0;
  for (const TensorSpec& whole : call.wholes) bytes += std::min(whole.bytes(), kMaxWeight);
  return op.in_lockstep ? std::max(bytes, kLeastWeight) : kLeastWeight;
}

bool may_begin(const Op& op, Collective kind) {
  if (kind == Collective::kBarrier) return op.chain->transfers + op.chain->exchanges == 0;
  return is_message(kind) || op.chain->collective_weight < kMaxWeight;
}

bool has_agreed_collective(const Chain& chain) {
  return std::ranges::any_of(chain.posted,
                             [](const Op& op) { return op.weight > 0 && op.wait == Wait::kPeer; });
}

// Whether no other op of the session is running, and so may be using an object's storage without a
// hold.
bool is_alone(const Op& op) {
  return std::ranges::all_of(op.session.chains(), [&](const Chain& chain) {
    const Op* const first = chain.queue.empty() ? nullptr : &chain.queue.front();
    return first == nullptr || first == &op || !first->activity || first->wait == Wait::kEarlierOps;
  });
}

// An input that lasts, and is sent time and again, is moved once to where the other ranks can map
// it. Null if it is as well off where it is.
Ref<Storage> better_storage(Op& op, const Object& input) {
  const Storage& storage = *input.value.storage;
  const bool moves = storage.bytes() >= Limits::kMinBulkBytes && storage.use_count() == 1 &&
                     on_host(op) && op.session.account(op.device).is_misplaced(storage) &&
                     input.value.view.dense() && input.value.view.bytes() == storage.bytes() &&
                     !input.lent && op.session.objects().find(input.id) == &input && is_alone(op);
  return moves ? Reservation::now(op, storage.bytes()) : nullptr;
}

bool passes_through(const Op& op, const Agreement& call, const Buffers& inputs) {
  return call.kind == Collective::kBroadcast && !inputs.empty() &&
         inputs[0].bytes == inputs[0].storage->bytes() && op.extras->turns.size() == 1 &&
         op.extras->turns[0].group->passes_through(call);
}

// A matched recv's place among those of its chain, which take in only so much at once.
class Intake {
 public:
  Intake(Op& op, std::size_t bytes) : op_(op), bytes_(bytes) {}
  Intake(const Intake&) = delete;
  Intake& operator=(const Intake&) = delete;
  ~Intake() {
    if (begun_) op_.chain->receiving_bytes -= bytes_;
    wake_next();
  }

  // If it can't yet, the op is woken when it may try again.
  bool begin() {
    Chain& chain = *op_.chain;
    begun_ = chain.receiving_bytes < kMaxWeight || bytes_ < kLeastWeight;
    if (begun_) chain.receiving_bytes += bytes_;
    if (!begun_ && !op_.is_linked()) chain.receivers.push_back(op_);
    wake_next();
    return begun_;
  }

 private:
  void wake_next() const {
    Chain& chain = *op_.chain;
    if (chain.receiving_bytes < kMaxWeight && !chain.receivers.empty())
      chain.receivers.front().wake();
  }

  Op& op_;
  const std::size_t bytes_;
  bool begun_ = false;
};

}  // namespace

Activity run_collective(Op& op) {
  Agreement call;
  if (Status status = check_call(op, call); !status.ok()) co_return status;
  for (Timer timer; !may_begin(op, call.kind) && !op.stopped();) {
    Loop& loop = op.session.worker().loop();
    if (call.kind != Collective::kBarrier)
      timer.set(loop, loop.now() + kLongestHold, [&op] { op.wake(); });
    const bool is_timed = timer.pending();
    co_await op.until(Wait::kTransfers, [&] {
      return may_begin(op, call.kind) || op.stopped() || timer.pending() != is_timed;
    });
    if (timer.pending() != is_timed && !has_agreed_collective(*op.chain)) break;
  }
  if (op.stopped()) co_return Status();

  Buffers inputs;
  for (const Ref<Object>& input : op.inputs) {
    const TensorView* const view = &input->value.view;
    Result<Ref<Storage>> storage = better_storage(op, *input);
    inputs.push_back(held_bytes(*view, input->value.storage));
    const bool moves = *storage != nullptr;
    if (view->dense() && !moves) continue;
    if (!moves) storage = co_await Reservation(op, view->bytes());
    if (!storage.ok()) co_return storage.status();
    const TensorView dense = dense_view(*view, (*storage)->data());
    inputs.back() = held_bytes(dense, *storage);
    const Call copy = conversion(op, view, dense);
    const Status copied = co_await Launch(op, copy);
    if (!copied.ok()) co_return copied;
    if (moves && !op.stopped() && is_alone(op)) input->place(std::move(*storage));
  }
  Buffers outputs(op.outputs.size());
  // A recv that has no room must still take its message, which no later one is to get.
  Status shortage;
  for (std::size_t n = 0; n < outputs.size(); ++n) {
    Object& output = *op.outputs[n];
    if (call.kind == Collective::kRecv && n == 0) continue;
    if (passes_through(op, call, inputs)) {
      output.share({dense_view(output.value.view, inputs[0].data), inputs[0].storage, op.device});
      outputs[n] = inputs[0];
      continue;
    }
    Result<Ref<Storage>> storage = co_await Reservation(op, output.value.view.bytes());
    shortage = storage.status();
    if (!shortage.ok() && (call.kind != Collective::kRecv || op.stopped())) co_return shortage;
    if (!shortage.ok()) break;
    output.place(std::move(*storage));
    outputs[n] = held_bytes(output.value.view, output.value.storage);
  }

  const std::size_t weight = weight_of(op, call);
  Result<Entry> entry = enter(op, *op.attributes().part, std::move(call), op.origin);
  if (!entry.ok()) co_return entry.status();
  Contribution& own = entry->contribution;
  own.inputs = std::move(inputs);
  own.outputs = std::move(outputs);
  // A collective has its key. A message gets its place in the order only when it starts.
  const Collective kind = own.call.kind;
  if (kind != Collective::kBarrier && !is_message(kind)) op.chain->post_exchange(op, weight);
  Mirror mirror(op);
  const bool is_mirrored = mirror.is_needed(*entry);
  if (is_mirrored && shortage.ok()) {
    shortage = co_await Nested(op, mirror.stand_in(own));
    if (!shortage.ok() && (kind != Collective::kRecv || op.stopped())) {
      const Status error = blame(op, op.stopped() ? op.chain->stopped : shortage);
      if (op.posted) entry->group->decline(own, error);
      co_return error;
    }
  }
  if (is_message(kind) && op.stopped()) co_return Status();
  if (is_message(kind)) op.chain->post_exchange(op, weight);
  const std::unique_ptr<Exchange> exchange = entry->group->start(std::move(own), op);
  // A recv may wait for its intake before it has attended.
  op.extras->exchange = exchange.get();

  std::optional<Intake> intake;
  while (!is_over(op, *exchange)) {
    if (!exchange->offer() || intake) {
      co_await attend(op, *exchange);
      continue;
    }
    if (!shortage.ok()) {
      exchange->fail(blame(op, shortage));
      break;
    }
    Object& output = *op.outputs[0];
    output.describe(exchange->offer()->spec);
    for (intake.emplace(op, output.value.view.bytes());
         !intake->begin() && !is_over(op, *exchange);) {
      co_await op.until(Wait::kPeer, [&] { return !op.is_linked(); });
    }
    if (exchange->outcome()) break;
    Result<Ref<Storage>> storage = co_await Reservation(op, output.value.view.bytes());
    shortage = storage.status();
    if (shortage.ok()) output.place(std::move(*storage));
    HeldBytes room = held_bytes(output.value.view, output.value.storage);
    if (shortage.ok() && is_mirrored) shortage = co_await Nested(op, mirror.stand_in(room));
    shortage.ok() ? exchange->receive_into(std::move(room)) : exchange->fail(blame(op, shortage));
  }
  account_for(op, *exchange);
  co_return co_await Nested(op, mirror.write_back(*exchange->outcome()));
}

}  // namespace opchain::daemon
