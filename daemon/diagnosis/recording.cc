#include "daemon/diagnosis/recording.h"

#include "core/text.h"
#include "daemon/diagnosis/rendezvous.h"
#include "daemon/diagnosis/waits.h"
#include "daemon/runtime/ops/session_ops.h"
#include "daemon/server/messages.h"

namespace opchain::daemon {
namespace {

using v1::TraceEvent;

// Small enough that sending one doesn't hold the loop for more than about a millisecond.
constexpr std::size_t kBatchBytes = 512 * kKiB;
// What an event or a pause takes on the wire, at most.
constexpr std::size_t kEventBytes = 128;
// A function that loops over collectives may pause any number of times.
constexpr std::size_t kMaxPauses = 65'536;
constexpr std::size_t kMaxErrorBytes = 512;

std::string_view to_words(Wait reason) {
  switch (reason) {
    case Wait::kMemory:
      return "waiting for memory";
    case Wait::kRanks:
      return "waiting for ranks";
    case Wait::kPeer:
      return "exchanging with peers";
    case Wait::kUpload:
      return "waiting for the client";
    case Wait::kInput:
      return "waiting for an input";
    default:
      return "waiting for earlier ops";
  }
}

// An import waits for its source until that has told it the shape, and then for the bytes.
Wait reason_of(const Op& op) {
  const bool awaits_source = op.type->run == run_import && !op.outputs[0]->described;
  return awaits_source ? Wait::kInput : op.wait;
}

TraceEvent::Kind kind_of(const Op& op) {
  if (op.type->collective) return TraceEvent::COLLECTIVE;
  const auto run = op.type->run;
  const bool moves_data = op.type->is_transfer || run == run_export || run == run_upload ||
                          run == run_append || run == run_fill || run == run_fetch;
  return moves_data ? TraceEvent::TRANSFER : TraceEvent::OP;
}

void set_flow(TraceEvent& event, std::uint64_t space, std::uint64_t session, std::uint64_t id,
              bool is_source) {
  TraceEvent::Flow& flow = *event.mutable_flow();
  flow.set_space(space);
  flow.set_session(session);
  flow.set_id(id);
  flow.set_is_source(is_source);
}

void describe_transfer(const Op& op, TraceEvent& event) {
  const auto& tensors = op.inputs.empty() ? std::span(op.outputs) : std::span(op.inputs);
  if (op.type->run == run_append) {
    event.set_bytes(op.extras == nullptr ? 0 : op.extras->data.size());
  } else if (tensors[0]->described) {
    event.set_bytes(tensors[0]->value.view.bytes());
  }
  if (op.type->run == run_import && op.attributes().peer != nullptr) {
    const Ticket& ticket = op.attributes().peer->ticket;
    set_flow(event, ticket.incarnation, ticket.session, ticket.id, false);
  } else if (op.type->run == run_export && !op.outputs.empty()) {
    set_flow(event, op.session.worker().incarnation(), op.session.number(), op.outputs[0]->id,
             true);
  }
}

void describe_exchange(const Exchange& exchange, TraceEvent& event) {
  const Exchange::Progress progress = exchange.progress();
  const Contribution& own = progress.own;
  event.set_bytes(std::max(total_bytes(own.inputs), total_bytes(own.outputs)));
  if (is_message(own.call.kind) && exchange.outcome()->ok()) {
    set_flow(event, progress.group.plan().id, 0, own.key.sequence,
             own.call.kind == Collective::kSend);
  }
}

}  // namespace

Recording::Recording(Worker& worker, std::string job)
    : worker_(worker),
      job_(std::move(job)),
      start_(worker.loop().now()),
      compiled_(worker.places().size(), start_) {
  const auto take_up = [this](const Op& op) {
    Open* const opened = op.activity && follows(op) ? open(op) : nullptr;
    if (opened == nullptr) return;
    opened->event.set_began_earlier(true);
    waits(op);
  };
  for (const auto& [number, session] : worker.sessions()) {
    for (const Chain& chain : session->chains()) {
      if (!chain.queue.empty()) take_up(chain.queue.front());
      for (const Op& op : chain.posted) take_up(op);
    }
  }
}

bool Recording::follows(const Op& op) const { return !stopped_ && is_of_job(op.session, job_); }

bool Recording::take_room() {
  if (room_ == 0) {
    ++dropped_;
    return false;
  }
  --room_;
  return true;
}

// The name is taken now, as a call lets go of its inputs.
Recording::Open* Recording::open(const Op& op) {
  if (!take_room()) return nullptr;
  Open& opened = open_[&op];
  opened.name = label_of(op);
  opened.event.set_begin_ns(offset(worker_.loop().now()));
  return &opened;
}

void Recording::runs(const Op& op) {
  if (!op.activity) {
    if (follows(op)) open(op);
    return;
  }
  const auto found = open_.find(&op);
  if (found != open_.end() && std::exchange(found->second.paused, false)) {
    found->second.pauses.back().end = worker_.loop().now();
  }
}

void Recording::waits(const Op& op) {
  const auto found = open_.find(&op);
  if (found == open_.end() || is_work(op.wait)) return;
  Open& opened = found->second;
  if (opened.pauses.size() == kMaxPauses) {
    ++dropped_;
  } else if (take_room()) {
    opened.pauses.push_back({reason_of(op), worker_.loop().now(), {}});
    opened.paused = true;
  }
}

// A collective that is an op by itself has that op's event.
void Recording::has_exchanged(const Op& op, const Exchange& exchange) {
  const Exchange::Progress progress = exchange.progress();
  if (op.type->collective) {
    const auto found = open_.find(&op);
    if (found == open_.end()) return;
    found->second.name = label_of(progress.own.call);
    return describe_exchange(exchange, found->second.event);
  }
  if (!follows(op) || *progress.ended < start_ || !take_room()) return;
  TraceEvent& event = add_event(TraceEvent::COLLECTIVE);
  event.set_name(text(label_of(progress.own.call)));
  event.set_begin_ns(offset(progress.started));
  event.set_end_ns(offset(*progress.ended));
  event.set_began_earlier(progress.started < start_);
  describe_exchange(exchange, event);
  attribute(event, op, *exchange.outcome());
}

void Recording::ends(const Op& op, const Status& status) {
  if (auto node = open_.extract(&op)) close(op, node.mapped(), status);
}

void Recording::close(const Op& op, Open& opened, const Status& status) {
  const Time now = worker_.loop().now();
  if (opened.paused) opened.pauses.back().end = now;
  opened.event.set_kind(kind_of(op));
  TraceEvent& event = add_event(opened.event.kind()) = std::move(opened.event);
  event.set_end_ns(offset(now));
  // An upload or an import has had no shape to go by until now.
  const bool was_shapeless = op.inputs.empty() && event.kind() == TraceEvent::TRANSFER;
  event.set_name(text(was_shapeless ? label_of(op) : opened.name));
  if (event.kind() == TraceEvent::TRANSFER) describe_transfer(op, event);
  for (const Pause& pause : opened.pauses) {
    TraceEvent::Pause& added = *event.add_pauses();
    added.set_reason(text(to_words(pause.reason)));
    added.set_begin_ns(offset(pause.begin));
    added.set_end_ns(offset(pause.end));
    batches_.back().bytes += kEventBytes;
  }
  attribute(event, op, status);
}

void Recording::stop() {
  if (stopped_) return;
  collect_compilations();
  for (auto& [op, opened] : open_) {
    opened.event.set_unfinished(true);
    close(*op, opened, {});
  }
  open_.clear();
  stopped_ = true;
}

void Recording::collect_compilations() {
  for (std::size_t place = 0; place < compiled_.size() && !stopped_; ++place) {
    const Device& device = *worker_.places()[place].device;
    for (const Compilation& each : device.compilations_after(compiled_[place])) {
      compiled_[place] = each.end;
      if (!take_room()) continue;
      TraceEvent& event = add_event(TraceEvent::COMPILE);
      event.set_name(text(fmt::format("{}({})", each.from_disk ? "load" : "compile", each.kernel)));
      event.set_device(text(device.name()));
      event.set_begin_ns(offset(each.begin));
      event.set_end_ns(offset(each.end));
      event.set_began_earlier(each.begin < start_);
    }
  }
}

void Recording::read(v1::ReadTraceResponse& out) {
  collect_compilations();
  if (!batches_.empty()) {
    *out.mutable_batch() = std::move(batches_.front().message);
    batches_.pop_front();
  }
  out.set_more(!batches_.empty());
  out.set_dropped(dropped_);
  out.set_now_ns(offset(worker_.loop().now()));
}

TraceEvent& Recording::add_event(TraceEvent::Kind kind) {
  if (batches_.empty() || batches_.back().bytes >= kBatchBytes) {
    if (!batches_.empty()) batches_.back().texts = {};
    batches_.emplace_back();
    text("");
  }
  batches_.back().bytes += kEventBytes;
  TraceEvent& event = *batches_.back().message.add_events();
  event.set_kind(kind);
  return event;
}

void Recording::attribute(TraceEvent& event, const Op& op, const Status& status) {
  event.set_session(op.session.number());
  event.set_chain(op.chain->name);
  event.set_device(text(worker_.places()[op.device].device->name()));
  if (!status.ok()) event.set_error(text(printable(status.message().substr(0, kMaxErrorBytes))));
  if (!introduced_sessions_.insert(op.session.number()).second) return;
  v1::ClientInfo& client = (*batches_.back().message.mutable_sessions())[op.session.number()];
  encode(op.session.options().client, client);
  batches_.back().bytes += client.ByteSizeLong();
}

std::uint32_t Recording::text(std::string_view value) {
  Batch& batch = batches_.back();
  const absl::string_view key(value.data(), value.size());
  const auto [entry, is_new] = batch.texts.try_emplace(key, batch.texts.size());
  if (is_new) {
    batch.message.add_texts(entry->first);
    batch.bytes += value.size();
    // So that long texts can't make a trace much larger than its limit suggests.
    room_ -= std::min(room_, value.size() / kEventBytes);
  }
  return entry->second;
}

std::uint64_t Recording::offset(Time time) const {
  return std::max(time - start_, Duration()) / std::chrono::nanoseconds(1);
}

}  // namespace opchain::daemon
