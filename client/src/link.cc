#include "client/src/link.h"

#include "client/src/caller.h"
#include "client/src/chain_owner.h"
#include "client/src/flusher.h"
#include "client/src/fork.h"
#include "core/text.h"
#include "proto/convert.h"

namespace opchain::detail {
namespace {

// So many ticks without an op, and the flusher goes to sleep.
constexpr int kIdleTicks = 16;
constexpr std::size_t kMaxInlineBytes = 16 * kMiB;

std::string peer_address_of(const Route& route, const v1::OpenSessionResponse& session) {
  if (!session.advertise().empty()) return session.advertise();
  // Without TLS a name has no use, and a worker of an earlier version couldn't read it.
  return to_string(route.tls != nullptr ? route.address : without_name(route.address));
}

}  // namespace

Link::Link(std::shared_ptr<Context> context, wire::EventLoop& loop, wire::Reactor& reactor,
           Flusher& flusher, Route route, wire::Connection connection,
           v1::OpenSessionResponse session)
    : context_(std::move(context)),
      loop_(loop),
      reactor_(reactor),
      flusher_(flusher),
      route_(std::move(route)),
      address_(to_string(route_.address)),
      session_(std::move(session)),
      peer_address_(peer_address_of(route_, session_)),
      lanes_(session_.terms(), static_cast<std::size_t>(session_.devices_size())),
      connection_(std::move(connection)) {}

Status Link::ended() const {
  refuse_if_forked();
  const std::lock_guard lock(mutex_);
  return ended_;
}

std::optional<DrainNotice> Link::drain_notice() const {
  const std::lock_guard lock(mutex_);
  return ended_.ok() ? drain_notice_ : std::nullopt;
}

Lane& Link::lane_for(const Issue& issue, ChainOwner& owner) {
  if (issue.order == Issue::Order::kOutside) return lanes_.unchained();
  Lane* lanes = lanes_.find(owner.id());
  if (lanes == nullptr) [[unlikely]] {
    lanes = lanes_.open(owner.id());
    owner.add(shared_from_this());
  }
  return issue.order == Issue::Order::kOnChain ? lanes[issue.device] : lanes_.unchained();
}

Lane& Link::await_credit(std::unique_lock<std::mutex>& lock, const Issue& issue,
                         ChainOwner& owner) {
  Lane& lane = lane_for(issue, owner);
  const bool in_scope = issue.order != Issue::Order::kOutside;
  // Within a step, a scope that has ended gets a while to stop its ops and so return their credits.
  std::optional<Time> grace;
  const auto end = [&] { return in_scope ? grace.value_or(owner.end()) : Time::max(); };
  while (!may_issue(lane)) [[unlikely]] {
    if (const Time now = Time::clock::now(); now >= end()) {
      if (grace || !owner.in_step()) owner.time_left_us(context_->failures);
      grace = now + std::chrono::seconds(1);
    }
    send(true);
    lock.unlock();
    wait_until([&](Duration timeout) {
      std::unique_lock own(mutex_);
      return changed_.wait_until(own, std::min(Time::clock::now() + timeout, end()),
                                 [&] { return may_issue(lane) || Time::clock::now() >= end(); });
    });
    lock.lock();
  }
  return lane;
}

void Link::issue(Issue& issue) {
  refuse_if_forked();
  ChainOwner& owner = ChainOwner::current();
  std::unique_lock lock(mutex_);
  Status ended = append(issue, await_credit(lock, issue, owner), owner);
  lock.unlock();
  if (!ended.ok() && issue.reply) issue.reply({std::move(ended)});
}

void Link::await_room(std::uint32_t device) {
  std::unique_lock lock(mutex_);
  await_credit(lock, {.name = {}, .device = device}, ChainOwner::current());
}

void Link::issue_together(Link& a, Issue& first, Link& b, Issue& second,
                          absl::FunctionRef<void()> between) {
  if (&a == &b) {
    a.issue(first);
    between();
    return b.issue(second);
  }
  refuse_if_forked();
  ChainOwner& owner = ChainOwner::current();
  const auto await = [&](Link& link, const Issue& issue) -> Lane& {
    std::unique_lock lock(link.mutex_);
    return link.await_credit(lock, issue, owner);
  };
  while (true) {
    Lane& a_lane = await(a, first);
    Lane& b_lane = await(b, second);
    const std::scoped_lock both(a.mutex_, b.mutex_);
    if (!a.may_issue(a_lane) || !b.may_issue(b_lane)) continue;
    static_cast<void>(a.append(first, a_lane, owner));
    between();
    static_cast<void>(b.append(second, b_lane, owner));
    return;
  }
}

Status Link::append(Issue& issue, Lane& lane, ChainOwner& owner) {
  const std::uint64_t scope = issue.order == Issue::Order::kOutside ? 0 : owner.scope();
  const std::uint64_t timeout_us = scope == 0 ? 0 : owner.timeout_us(context_->failures);
  if (!ended_.ok()) [[unlikely]] {
    for (TensorState* const output : issue.outputs) output->id = ++last_id_;
    return ended_;
  }

  // A full batch waits for this moment, so that the frees after its last op still fold into it.
  if (batcher_.full()) {
    batcher_.seal();
    write();
  }
  v1::Op& op = batcher_.add_op();
  op.set_scope(scope);
  op.set_origin(Caller::current().origin);
  if (lane.tail == 0) op.set_timeout_us(timeout_us);
  encode(issue, lane, op);
  send(issue.urgent);
  return {};
}

void Link::encode(Issue& issue, Lane& lane, v1::Op& op) {
  op.mutable_name()->assign(issue.name);
  op.set_device(issue.device);
  for (const TensorState* const input : issue.inputs) op.add_inputs(input ? input->id : 0);
  for (TensorState* const output : issue.outputs) op.add_outputs(output->id = ++last_id_);
  for (TensorState* const input : issue.release) {
    if (input->id != 0) op.add_release(std::exchange(input->id, 0));
  }
  if (issue.order == Issue::Order::kOnChain) {
    op.set_in_chain(lane.tail);
    op.set_out_chain(++last_id_);
    lanes_.extend(lane, last_id_);
  }
  if (issue.attributes != nullptr) wire::encode(*issue.attributes, *op.mutable_attributes());
  if (issue.graph != nullptr) wire::encode(*issue.graph, *op.mutable_graph());
  if (!issue.data.empty()) op.set_data(issue.data.data(), issue.data.size());
  op.set_may_be_awaited(context_->unpaired != 0);
  for (const Issue::Turn& turn : issue.turns) {
    v1::Turn& added = *op.add_turns();
    added.set_group(turn.seat->handle->id);
    if (turn.numbered) added.set_sequence(++turn.seat->turns);
    if (turn.seat->in_lockstep()) {
      added.set_lockstep(true);
      added.set_call(turn.seat->call);
      turn.seat->unpaired_in_call += turn.messages;
    } else {
      turn.seat->pair(turn.messages + (turn.numbered ? turn.number : 0));
    }
  }
  if (issue.guarded) {
    lane.catch_up(context_->failures);
    op.mutable_seen()->set_through(lane.seen_through);
    for (const std::uint64_t id : context_->failures.recently_seen())
      op.mutable_seen()->add_errors(id);
  }
  if (issue.reply) {
    op.set_reply(++last_reply_);
    replies_.emplace(last_reply_, std::move(issue.reply));
  }

  const std::size_t bytes = wire::credit_bytes(op);
  lanes_.spend(lane, bytes);
  const std::uint64_t use = batcher_.added(bytes);
  for (TensorState* const input : issue.inputs) {
    if (input != nullptr) input->last_use = use;
  }
}

void Link::send(bool now) {
  if (now) {
    batcher_.hurry();
    write();
  } else if (!watched_) {
    watched_ = true;
    idle_ticks_ = 0;
    flusher_.watch(shared_from_this());
  }
}

void Link::hurry() {
  const std::lock_guard lock(mutex_);
  if (batcher_.has_ops()) send(true);
}

// The caller's own thread writes, which saves a hand-off.
void Link::write() {
  if (stream_ == nullptr) return;
  if (ring_ != nullptr) return write_ring();
  if (writing_) return;
  if (const std::optional<grpc::Slice> message = batcher_.next()) write_stream(*message);
}

void Link::write_stream(const grpc::Slice& message) {
  writing_ = true;
  stream_->Write(grpc::ByteBuffer(&message, 1), tag());
}

Link::Tick Link::tick() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return Tick::kBusy;
  Tick tick = Tick::kWatch;
  if (batcher_.sealed() != sealed_at_tick_) {
    tick = Tick::kBusy;
    idle_ticks_ = 0;
  } else if (!batcher_.empty()) {
    send(true);
    // If it is still there, it will follow the write or the reconnection that is in its way.
    if (batcher_.empty()) idle_ticks_ = 0;
  }
  sealed_at_tick_ = batcher_.sealed();
  watched_ = ++idle_ticks_ <= kIdleTicks;
  return watched_ ? tick : Tick::kDone;
}

void Link::free(TensorState& tensor) {
  const std::lock_guard lock(mutex_);
  if (!ended_.ok()) return;
  batcher_.add_free(tensor.id, tensor.last_use);
  if (batcher_.overfull()) {
    batcher_.seal();
    write();
  }
  send(false);
}

void Link::describe(TensorState& tensor, TensorSpec spec) {
  const std::lock_guard lock(mutex_);
  if (tensor.known_spec() == nullptr) tensor.describe(std::move(spec));
}

void Link::cancel(std::uint64_t scope) {
  const std::lock_guard lock(mutex_);
  if (!ended_.ok()) return;
  batcher_.add_cancel(scope);
  changed_.notify_all();
  send(true);
}

void Link::abstain(Seat& seat, bool cancelled) {
  const std::lock_guard lock(mutex_);
  if (!ended_.ok()) return;
  batcher_.add_abstention(seat.handle->id, ++seat.turns, cancelled);
  send(true);
}

void Link::break_group(const Seat& seat) {
  const std::lock_guard lock(mutex_);
  if (!ended_.ok()) return;
  batcher_.add_broken_group(seat.handle->id);
  send(true);
}

void Link::end_chains(const ChainOwner& owner) {
  const std::lock_guard lock(mutex_);
  for (const Id tail : lanes_.close(owner.id())) {
    if (!ended_.ok()) return;
    batcher_.add_free(tail, 0);
    send(false);
  }
}

bool Link::reserve_inline_bytes(std::size_t bytes) {
  if (inline_bytes_.fetch_add(bytes) + bytes <= kMaxInlineBytes) return true;
  inline_bytes_ -= bytes;
  return false;
}

TensorState::~TensorState() {
  if (id != 0 && !forked()) link->free(*this);
}

void submit(Link& link, Issue issue) { link.issue(issue); }

std::size_t encoded_bytes(const Graph& graph) {
  v1::Graph encoded;
  wire::encode(graph, encoded);
  return encoded.ByteSizeLong();
}

Future<void> submit_for_status(Link& link, Issue issue) {
  auto future = std::make_shared<FutureValue<void>>(link.context());
  issue.reply = [future](const Answer& answer) { resolve(*future, answer.status); };
  issue.urgent = true;
  link.issue(issue);
  return Future<void>(std::move(future));
}

const std::shared_ptr<Context>& context_of(const Link& link) { return link.context(); }

Future<void> sync(Link& link, std::uint64_t scope) {
  const Attributes attributes{.scope = scope};
  return submit_for_status(
      link, {.name = "sync", .attributes = &attributes, .order = Issue::Order::kOutside});
}

void require_device(std::string_view op, const TensorState& tensor, const Device& device) {
  const Device own = Access::device(tensor.link, tensor.device);
  if (own == device) return;
  // A tensor from before a worker was rejoined is better told what became of it.
  tensor.link->ended().throw_if_failed();
  Access::link(device)->ended().throw_if_failed();
  throw invalid("{}: a tensor is on {} of {}, not on {} of {}{}; move it with to_device()", op,
                own.name(), own.address(), device.name(), device.address(),
                own.address() == device.address() ? " in this cluster" : "")
      .error();
}

void require_text(std::string_view what, const std::string& text) {
  if (text.size() > Limits::kMaxPathBytes) {
    throw invalid("the {} {} has over {} bytes", what, quote(text), Limits::kMaxPathBytes).error();
  }
  if (!is_utf8(text)) throw invalid("the {} {} is not UTF-8", what, quote(text)).error();
}

}  // namespace opchain::detail
