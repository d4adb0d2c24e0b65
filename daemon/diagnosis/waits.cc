#include "daemon/diagnosis/waits.h"

#include <algorithm>

#include "core/text.h"
#include "daemon/diagnosis/rendezvous.h"
#include "daemon/runtime/ops/session_ops.h"
#include "daemon/server/messages.h"
#include "daemon/server/worker_status.h"

namespace opchain::daemon {
namespace {

using Local = v1::Wait::Local;

constexpr std::size_t kMaxLabelBytes = 512;
constexpr std::size_t kMaxHolders = 3;

// What is left of one answer.
struct Room {
  bool exhausted() const { return waits == 0 || bytes <= 0; }

  std::size_t waits = Limits::kMaxListedWaits;
  std::int64_t bytes = Limits::kMaxMessageBytes / 2;
};

// Only a peer's request brings a ticket, and the client wants a reply only to what it will fetch.
bool is_for_peer(const Op& export_op) {
  if (!export_op.credited) return export_op.inputs[0]->ticket_spent;
  return export_op.extras == nullptr || !export_op.extras->on_end;
}

// Lists one session's waits.
class Survey {
 public:
  Survey(const Session& session, const Caller& caller, Room& room, v1::SessionWaits& out)
      : session_(session), worker_(session.worker()), caller_(caller), room_(room), out_(out) {}

  // Chains come first, since what is posted is seldom a cause and may be plentiful.
  void run() {
    for (const Chain& chain : session_.chains()) {
      if (!chain.queue.empty()) add(chain.queue.front());
    }
    for (const Chain& chain : session_.chains()) {
      for (const Op& op : chain.posted) add(op);
    }
    for (const auto& [first, place] : places_) {
      for_each_op(*first, [&, place = place](const Op& op) { link_followers(op, place); });
      if (first->wait == Wait::kTransfers) link_transfers(*first);
    }
    list_seats(session_, out_);
  }

 private:
  // The op, and those that are queued behind it.
  static void for_each_op(const Op& first, const auto& action) {
    if (first.posted) return action(first);
    for (const Op& op : first.chain->queue) action(op);
  }

  void add(const Op& op) {
    if (room_.exhausted()) return out_.set_unlisted(out_.unlisted() + 1);
    places_.emplace(&op, out_.waits_size());
    v1::Wait& wait = *out_.add_waits();
    wait.set_op(label_of(op));
    if (op.device < worker_.places().size()) {
      wait.set_device(worker_.places()[op.device].device->name());
    }
    wait.set_ops(op.posted ? 1 : op.chain->queue.size());
    if (op.type->run == run_export) {
      wait.set_op(is_for_peer(op) ? "transfer" : "fetch");
      if (!op.credited) wait.set_serves(op.inputs[0]->id);
    }
    wait.set_age_ms(milliseconds_between(explain(op, wait), now_));
    for_each_op(op, [&](const Op& each) { add_upcoming(each, wait); });
    --room_.waits;
    room_.bytes -= static_cast<std::int64_t>(wait.ByteSizeLong());
  }

  // Sets the reason, and returns since when it has held.
  Time explain(const Op& op, v1::Wait& wait) const {
    if (op.chain->is_fragment()) {
      wait.mutable_missing()->set_id(op.chain->awaited);
      wait.mutable_missing()->set_is_chain(true);
      return op.chain->created;
    }
    wait.set_work(op.stopped() ? v1::Wait::STOPPING : v1::Wait::COMPUTING);
    // What one that has been woken was waiting for is over.
    if (op.wait == Wait::kChain || (op.awake() && !is_work(op.wait))) return now_;
    if (op.stopped()) return op.since;
    switch (op.wait) {
      case Wait::kInput:
        return explain_input(op, wait);
      case Wait::kTransfers:
        wait.mutable_local()->set_kind(Local::TRANSFERS);
        break;
      case Wait::kEarlierOps:
        wait.mutable_local()->set_kind(Local::EARLIER_OPS);
        break;
      case Wait::kMemory:
        explain_memory(worker_.memory_queue().reservation_of(op), *wait.mutable_memory());
        break;
      case Wait::kUpload:
        explain_upload(op, wait);
        break;
      case Wait::kPeer:
      case Wait::kRanks:
        return explain_peers(op, wait);
      case Wait::kDisk:
        wait.set_work(v1::Wait::DISK);
        break;
      case Wait::kChain:
      case Wait::kDevice:
      case Wait::kTurn:
        break;
    }
    return op.since;
  }

  // Inputs are awaited in order.
  static Time explain_input(const Op& op, v1::Wait& wait) {
    const auto* const awaited = std::ranges::find_if(
        op.inputs, [](const Ref<Object>& input) { return input != nullptr && !input->resolved(); });
    if (awaited == op.inputs.end() || (*awaited)->state != Object::State::kPlaceholder) {
      wait.mutable_local()->set_kind(Local::INPUT);
      return op.since;
    }
    wait.mutable_missing()->set_id((*awaited)->id);
    return (*awaited)->created;
  }

  static void explain_upload(const Op& op, v1::Wait& wait) {
    if (op.extras->filling) return wait.set_work(v1::Wait::UPLOADING);
    wait.mutable_upload()->set_received_bytes(op.extras->received_bytes);
    wait.mutable_upload()->set_bytes(op.outputs[0]->value.view.bytes());
  }

  static Time explain_peers(const Op& op, v1::Wait& wait) {
    if (op.type->run == run_import) {
      const Peer& peer = *op.attributes().peer;
      v1::Wait::Transfer& transfer = *wait.mutable_transfer();
      transfer.set_address(peer.address);
      transfer.set_incarnation(peer.ticket.incarnation);
      transfer.set_session(peer.ticket.session);
      transfer.set_id(peer.ticket.id);
      return op.since;
    }
    describe_meeting(op, wait);
    if (op.type->run == run_join_group) return op.since;
    // One call of a function may have had many.
    const Exchange::Progress progress = op.extras->exchange->progress();
    return progress.agreed.value_or(progress.started);
  }

  void explain_memory(const Reservation& wanted, v1::Shortage& out) const {
    const Account::Bound bound = session_.account(wanted.device()).bound(wanted.bytes());
    out.set_where(bound.where);
    out.set_wanted_bytes(wanted.bytes());
    out.set_used_bytes(bound.used_bytes);
    out.set_limit_bytes(bound.limit_bytes);

    std::vector<std::pair<std::size_t, const Session*>> holders;
    for (const auto& [number, other] : worker_.sessions()) {
      const std::size_t bytes = other->account(wanted.device()).used_bytes();
      if (bytes > 0 && caller_.manages(other->options().caller.name) && shares(*other, bound)) {
        holders.emplace_back(bytes, other.get());
      }
    }
    std::ranges::sort(holders, std::greater());
    holders.resize(std::min(holders.size(), kMaxHolders));
    std::size_t rest = bound.used_bytes;
    for (const auto& [bytes, session] : holders) {
      v1::Shortage::Holder& holder = *out.add_holders();
      encode(session->options().client, *holder.mutable_client());
      holder.set_session(session->number());
      holder.set_bytes(bytes);
      rest -= bytes;
    }
    if (rest > 0) out.add_holders()->set_bytes(rest);
  }

  // Whether the memory of `other` counts against that bound of this session.
  bool shares(const Session& other, const Account::Bound& bound) const {
    if (bound.kind == Account::Bound::kSession) return &other == &session_;
    return bound.kind != Account::Bound::kToken ||
           other.options().caller.name == session_.options().caller.name;
  }

  void link(const Op& follower, std::uint32_t place) {
    const auto found = places_.find(&follower);
    if (found == places_.end()) return;
    v1::Wait& wait = *out_.mutable_waits(static_cast<int>(found->second));
    if (wait.has_local()) wait.mutable_local()->add_waits(place);
  }

  // An object doesn't know the op that defines it, but that op can tell who waits for it.
  void link_followers(const Op& op, std::uint32_t place) {
    for (const Waiter& waiter : op.followers) link(static_cast<const Op&>(waiter), place);
    for (const Ref<Object>& output : op.outputs) {
      for (const Waiter& waiter : output->waiters) link(static_cast<const Op&>(waiter), place);
    }
  }

  void link_transfers(const Op& first) {
    for (const Op& op : first.chain->posted) {
      const auto found = places_.find(&op);
      if (found != places_.end() && (op.type->is_transfer || op.exchanges)) {
        link(first, found->second);
      }
    }
  }

  const Session& session_;
  Worker& worker_;
  const Caller& caller_;
  Room& room_;
  v1::SessionWaits& out_;
  const Time now_ = worker_.loop().now();
  // In out_.waits.
  absl::flat_hash_map<const Op*, std::uint32_t> places_;
};

}  // namespace

std::string label_of(const Op& op) {
  std::string label = describe(op);
  if (label.size() <= kMaxLabelBytes) return label;
  // The cut may split a character.
  return printable(label.substr(0, kMaxLabelBytes)) + "...";
}

void list_waits(Worker& worker, const Caller& caller, std::string_view job,
                v1::ListWaitsResponse& out) {
  out.set_worker(worker.name());
  out.set_incarnation(worker.incarnation());
  const Time now = worker.loop().now();
  Room room;
  for (const auto& [number, session] : worker.sessions()) {
    if (!caller.manages(session->options().caller.name) || !is_of_job(*session, job)) continue;
    v1::SessionWaits& listed = *out.add_sessions();
    listed.set_number(number);
    encode(session->options().client, *listed.mutable_client());
    listed.set_disconnected(session->interrupted() && !session->closed());
    listed.set_silent_ms(milliseconds_between(session->heard(), now));
    listed.set_idle_ms(milliseconds_between(session->last_op(), now));
    listed.set_lease_left_ms(milliseconds_between(now, session->lease_end()));
    Survey(*session, caller, room, listed).run();
  }
}

}  // namespace opchain::daemon
