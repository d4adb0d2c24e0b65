// How a group comes to be, and keeps its ranks in step.
#include "client/src/group/group_state.h"

#include <absl/hash/hash.h>

#include <algorithm>

#include "client/src/caller.h"
#include "client/src/chain_owner.h"
#include "client/src/fork.h"
#include "client/src/graph/trace.h"
#include "client/src/link.h"
#include "core/system/secrets.h"
#include "core/text.h"
#include "opchain/v1/group.pb.h"

namespace opchain {
namespace detail {
namespace {

void check_members(const std::vector<Device>& devices, const GroupOptions& options) {
  if (devices.empty() || devices.size() > Limits::kMaxRanks) {
    throw invalid("a group has 1 to {} devices, not {}", Limits::kMaxRanks, devices.size()).error();
  }
  if (!(options.timeout.count() >= 0)) {
    throw invalid("a group's timeout can't be {} s", options.timeout.count()).error();
  }
  constexpr std::array<std::string_view, 4> kEngines = {"auto", "builtin", "nccl", "ucc"};
  if (!std::ranges::contains(kEngines, options.engine)) {
    throw invalid("there is no engine {}; there are auto, builtin, nccl and ucc",
                  quote(options.engine))
        .error();
  }
  for (const Device& device : devices) {
    if (Access::link(device)->context() != Access::link(devices[0])->context()) {
      throw invalid("a group's devices must be of one cluster").error();
    }
    if (std::ranges::count(devices, device) > 1) {
      throw invalid("{} of {} is in the group twice", device.name(), device.address()).error();
    }
  }
}

GroupPlan make_plan(const std::vector<Device>& devices, const GroupOptions& options) {
  constexpr std::chrono::duration<double> kLongest = std::chrono::years(30);
  GroupPlan plan{random_number(),
                 random_secret(),
                 0,
                 {},
                 std::chrono::ceil<std::chrono::microseconds>(std::min(options.timeout, kLongest)),
                 options.engine};
  for (const Device& device : devices) {
    // The ranks needn't find that out for themselves.
    if (plan.engine == "auto" && !device.name().starts_with("cuda:")) plan.engine = "builtin";
    const Link& link = *Access::link(device);
    plan.members.push_back({link.session().worker(), link.peer_address(),
                            bulk_route(link.session(), link.peer_address())});
  }
  return plan;
}

// Calls `issue(rank, reply)` for each rank, and waits for all replies or the first failure. The ops
// that are then still waiting for the rank at fault are cancelled.
template <class IssueOne>
void on_all_ranks(const GroupState& group, IssueOne issue) {
  const auto future =
      std::make_shared<FutureValue<void>>(Access::link(group.devices[0])->context());
  const auto left = std::make_shared<std::atomic<std::ptrdiff_t>>(std::ssize(group.devices));
  const Reply reply = [future, left](const Answer& answer) {
    if (answer.status.ok() ? --*left == 0 : left->exchange(-1) > 0) resolve(*future, answer.status);
  };
  const Scope scope;
  try {
    scope.run([&] {
      for (std::uint32_t rank = 0; rank < group.devices.size(); ++rank) issue(rank, reply);
    });
    Future<void>(future).get();
  } catch (...) {
    scope.cancel();
    throw;
  }
}

v1::GroupReport report_of(const Seat& seat) {
  refuse_while_tracing("ask a worker about its group");
  TensorState* const handle = seat.handle.get();
  const auto future = std::make_shared<FutureValue<std::string>>(handle->link->context());
  const auto reply = [future](Answer answer) {
    future->value = std::move(answer.data);
    resolve(*future, answer.status);
  };
  submit(*handle->link, {.name = "group.report",
                         .device = handle->device,
                         .inputs = {&handle, 1},
                         .order = Issue::Order::kOutside,
                         .reply = reply,
                         .urgent = true});
  v1::GroupReport report;
  if (report.ParseFromString(Future<std::string>(future).get())) return report;
  throw Error(ErrorCode::kInternal, "the worker sent a bad report of its group");
}

}  // namespace

GroupState::GroupState(std::vector<Device> members, const GroupOptions& options)
    : devices(std::move(members)) {
  refuse_while_tracing("make a group");
  check_members(devices, options);
  const auto plan = std::make_shared<GroupPlan>(make_plan(devices, options));
  const Attributes attributes{.plan = plan};
  on_all_ranks(*this, [&](std::uint32_t rank, const Reply& reply) {
    plan->rank = rank;
    TensorState* const handle =
        seats.emplace_back(Access::new_state(devices[rank]), &conductor).handle.get();
    submit(*handle->link, {.name = "group.create",
                           .device = handle->device,
                           .outputs = {&handle, 1},
                           .attributes = &attributes,
                           .order = Issue::Order::kAlone,
                           .reply = reply,
                           .urgent = true});
  });
  on_all_ranks(*this, [&](std::uint32_t rank, const Reply& reply) {
    TensorState* const handle = seats[rank].handle.get();
    submit(*handle->link, {.name = "group.join",
                           .device = handle->device,
                           .inputs = {&handle, 1},
                           .order = Issue::Order::kAlone,
                           .reply = reply,
                           .urgent = true});
  });
}

GroupState::~GroupState() {
  for (Seat& seat : seats) seat.pair(-seat.unpaired);
}

void Seat::pair(std::uint64_t hash) {
  unpaired += hash;
  handle->link->context()->unpaired += hash;
}

const std::shared_ptr<GroupState>& Access::state(const Group& group) { return group.state_; }
GroupState& Access::state(const Rank& rank) { return *rank.state_; }

Issue::Turn turn_for(const Rank& rank, Collective kind, const Part& part) {
  GroupState& group = Access::state(rank);
  Seat* const seat = &group.seats[rank.index()];
  const auto mailbox = [&](std::int32_t owner) { return absl::HashOf(&group, owner, part.tag); };
  const auto link = [&](int from) { return absl::HashOf(&group, from % rank.size()); };
  const std::uint64_t number = link(rank.index() + 1) - link(rank.index());
  if (kind == Collective::kSend) return {seat, false, mailbox(part.root), number};
  if (kind == Collective::kRecv) return {seat, false, -mailbox(rank.index()), number};
  return {seat, true, 0, number};
}

std::vector<Issue::Turn> turns_of(const Graph& graph) {
  std::vector<Issue::Turn> turns;
  graph.for_each_node([&](const GraphNode& node) {
    if (node.kind != NodeKind::kCollective) return;
    const Issue::Turn own = turn_for(std::any_cast<const Rank&>(node.rank),
                                     *find_collective(node.name), *node.attributes.part);
    const auto turn = std::ranges::find(turns, own.seat, &Issue::Turn::seat);
    if (turn == turns.end()) return turns.push_back(own);
    turn->numbered = turn->numbered || own.numbered;
    turn->messages += own.messages;
  });
  return turns;
}

Lockstep::Lockstep(std::shared_ptr<GroupState> group)
    : group_(std::move(group)), exceptions_(std::uncaught_exceptions()) {
  refuse_if_forked();
  if (tracing() || group_->conductor.load() == std::this_thread::get_id()) {
    throw invalid(
        "a traced function runs on one rank, so it must call that Rank and not the whole Group")
        .error();
  }
  // Waiting now spares it between two ranks, where an interruption would cost the first its op.
  for (const Seat& seat : group_->seats) seat.handle->link->await_room(seat.handle->device);
  before_.reserve(group_->seats.size());
  if (!group_->order.try_lock()) {
    wait_until([&](Duration timeout) { return group_->order.try_lock_for(timeout); });
  }
  std::unique_lock order(group_->order, std::adopt_lock);
  ChainOwner::current().begin_step(group_->seats[0].handle->link->context()->failures);
  order.release();
  group_->conductor.store(std::this_thread::get_id(), std::memory_order_relaxed);
  for (Seat& seat : group_->seats) {
    before_.push_back(seat.turns);
    seat.call = std::max(seat.call + 1, 1U);
  }
}

Lockstep::~Lockstep() {
  const auto taken = [&](std::size_t rank) { return group_->seats[rank].turns - before_[rank]; };
  std::uint64_t most = 0;
  for (std::size_t rank = 0; rank < before_.size(); ++rank) most = std::max(most, taken(rank));
  const bool broken_off = std::uncaught_exceptions() > exceptions_;
  std::uint64_t unpaired = 0;
  for (Seat& seat : group_->seats) unpaired += std::exchange(seat.unpaired_in_call, 0);
  if (unpaired != 0) group_->seats[0].pair(unpaired);
  for (std::size_t rank = 0; rank < before_.size(); ++rank) {
    Seat& seat = group_->seats[rank];
    // Each is told, so that none begins a later call before it has heard.
    if (broken_off && unpaired != 0) seat.handle->link->break_group(seat);
    for (std::uint64_t turn = taken(rank); turn < most; ++turn) {
      seat.handle->link->abstain(seat, broken_off);
    }
  }
  ChainOwner::current().end_step();
  group_->conductor.store({}, std::memory_order_relaxed);
  group_->order.unlock();
}

}  // namespace detail

std::string Rank::channel_to(int other) const {
  const v1::GroupReport report = detail::report_of(state_->seats[index_]);
  if (other >= 0 && other < report.channels_size() && other != index_)
    return report.channels(other);
  throw invalid(Cause::kIndex, "rank {} of {} has no channel to rank {}", index_, size(), other)
      .error();
}

std::vector<CollectiveRecord> Rank::history() const {
  const v1::GroupReport report = detail::report_of(state_->seats[index_]);
  std::vector<CollectiveRecord> records;
  records.reserve(report.records_size());
  for (const v1::GroupReport::Record& each : report.records()) {
    records.push_back({each.name(), each.engine(), each.bytes(),
                       std::chrono::nanoseconds(each.waiting_ns()),
                       std::chrono::nanoseconds(each.running_ns()), each.failed()});
  }
  return records;
}

}  // namespace opchain
