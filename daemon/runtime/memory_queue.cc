#include "daemon/runtime/memory_queue.h"

#include <algorithm>

#include "daemon/runtime/worker.h"

namespace opchain::daemon {
namespace {

constexpr std::uint64_t kNever = UINT64_MAX;

// The oldest work of some kinds in one session, or in all, by Worker::tick().
struct Prospects {
  // Ops that need nothing but time.
  std::uint64_t arrival = kNever;
  std::uint64_t start = kNever;
  // Transfers also need other workers, which may be short of memory themselves. Within one session
  // the order of issue rules out a cycle, so only there do they count.
  std::uint64_t transfer = kNever;
  // Those that have begun.
  std::uint64_t moving = kNever;

  void add(const Op& op) {
    const bool running = op.wait == Wait::kDevice || op.wait == Wait::kDisk;
    if (running) start = std::min(start, op.start);
    if (running || op.awake()) arrival = std::min(arrival, op.arrival);
    if (op.wait != Wait::kPeer) return;
    // A recv that waits for its turn to take in its message may be behind one that has no room.
    const Exchange* const exchange = op.extras == nullptr ? nullptr : op.extras->exchange;
    if (exchange != nullptr && !exchange->agreed()) return;
    transfer = std::min(transfer, op.arrival);
    const bool awaits_source = op.type->is_transfer && op.outputs[0]->value.storage == nullptr;
    if (!awaits_source) moving = std::min(moving, op.arrival);
  }
};

Prospects survey(const Session& session) {
  Prospects prospects{.transfer = session.oldest_transfer().value_or(kNever),
                      .moving = session.oldest_hold()};
  for (const Chain& chain : session.chains()) {
    if (!chain.queue.empty()) prospects.add(chain.queue.front());
    for (const Op& op : chain.posted) prospects.add(op);
  }
  // A closed session is about to give back all that it has.
  if (session.closed()) prospects.arrival = 0;
  return prospects;
}

// Whether an earlier collective of its chain will end without it. Nothing is known of one that
// hasn't been agreed, unless all its ranks' ops were issued before this op was.
bool follows_a_collective(const Op& op) {
  return std::ranges::any_of(op.chain->posted, [&](const Op& earlier) {
    return earlier.in_lockstep && earlier.weight > 0 && earlier.arrival < op.arrival;
  });
}

// Whether a later send, or another call of one rank alone, may need the op. Unlike all else, an op
// that was issued earlier may be waiting for that. Only the client knows of those that it has yet
// to issue, or has given to other workers.
bool precedes_a_lone_call(const Op& op) {
  if (op.may_be_awaited) return true;
  return std::ranges::any_of(op.session.chains(), [&](const Chain& chain) {
    return std::ranges::any_of(chain.queue, [&](const Op& later) {
      return later.arrival >= op.arrival && !later.in_lockstep && later.extras != nullptr &&
             !later.extras->turns.empty();
    });
  });
}

}  // namespace

Account& Reservation::account() const { return op_.session.account(device_); }

Ref<Storage> Reservation::now(Op& op, std::size_t bytes, std::uint32_t device) {
  MemoryQueue& queue = op.session.worker().memory_queue();
  if (!queue.waiting_.empty()) queue.serve(op.arrival);
  // A transfer writes from outside the chain's stream.
  const auto& streams = op.chain->streams;
  const bool on_stream = device < streams.size() && !op.type->is_transfer;
  return op.session.account(device).try_allocate(bytes,
                                                 on_stream ? streams[device].get() : nullptr);
}

bool Reservation::await_ready() {
  storage_ = now(op_, bytes_, device_);
  if (storage_ == nullptr && !account().could_ever_fit(bytes_))
    refusal_ = account().shortage(bytes_);
  return met();
}

void Reservation::await_suspend(std::coroutine_handle<> /*activity*/) {
  op_.wait = Wait::kMemory;
  op_.condition = this;
  Worker& worker = op_.session.worker();
  since_ = worker.tick();
  worker.memory_queue().waiting_.emplace(op_.arrival, this);
  patience_.set(worker.loop(), worker.loop().now() + worker.limits().placeholder_timeout,
                [&worker] { worker.memory_queue().review(); });
}

Result<Ref<Storage>> Reservation::await_resume() {
  if (since_ != 0) op_.session.worker().memory_queue().waiting_.erase(op_.arrival);
  if (storage_ != nullptr) return std::move(storage_);
  return refusal_.ok() ? op_.chain->stopped : refusal_;
}

void MemoryQueue::post_review() {
  review_posted_ = true;
  worker_.loop().post([this] {
    review_posted_ = false;
    serve(kNever);
    refuse_one_without_hope();
  });
}

void MemoryQueue::serve(std::uint64_t arrival) {
  for (const auto& [order, reservation] : waiting_) {
    if (order >= arrival) break;
    if (reservation->met()) continue;
    reservation->storage_ = reservation->account().try_allocate(reservation->bytes_);
    if (reservation->storage_ != nullptr) reservation->op_.wake();
  }
}

// Only one, since its failure releases its inputs, and that may be enough for the others.
void MemoryQueue::refuse_one_without_hope() {
  absl::flat_hash_map<const Session*, Prospects> by_session;
  absl::flat_hash_map<std::string_view, Prospects> by_token;
  Prospects anywhere;
  for (const auto& [number, session] : worker_.sessions()) {
    const Prospects& own = by_session[session.get()] = survey(*session);
    for (Prospects* const wider : {&anywhere, &by_token[session->options().caller.name]}) {
      wider->arrival = std::min(wider->arrival, own.arrival);
      wider->start = std::min(wider->start, own.start);
    }
  }

  for (const auto& [arrival, reservation] : waiting_) {
    if (reservation->met()) continue;
    const Account& account = reservation->account();
    const Prospects& own = by_session[&reservation->op_.session];
    // Only the work that counts against the narrowest bound in its way can help.
    const Prospects& work = !account.within_quota(reservation->bytes_) ? own
                            : !account.allowance().admits(reservation->bytes_)
                                ? by_token[account.allowance().owner]
                                : anywhere;
    if (work.arrival < arrival || work.start < reservation->since_ || own.moving < arrival)
      continue;
    if ((own.transfer < arrival || follows_a_collective(reservation->op_)) &&
        (reservation->patience_.pending() || !precedes_a_lone_call(reservation->op_))) {
      continue;
    }
    reservation->refusal_ = account.shortage(reservation->bytes_);
    reservation->op_.wake();
    return;
  }
}

}  // namespace opchain::daemon
