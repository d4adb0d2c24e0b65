#include "daemon/runtime/graph/collectives.h"

#include "daemon/runtime/chain.h"

namespace opchain::daemon {

Activity Collectives::begin(const PlanStep& step, const Status& placed) {
  status_ = is_message(step.agreement->kind) ? Status() : execution_.derailment();
  if (!status_.ok()) return {};
  Result<Entry> entry = enter(op_, *step.node->attributes.part, *step.agreement, step.node->origin);
  status_ = entry.status();
  if (!entry.ok()) return {};
  nested_ = step.graph != &execution_.graph();
  Contribution& own = entry->contribution;
  for (const Slot* input : step.reads) {
    if (status_.ok()) status_ = input->error;
    own.inputs.push_back(held_bytes(input->view, input->storage));
  }
  for (const Slot* output : step.writes)
    own.outputs.push_back(held_bytes(output->view, output->storage));
  if (status_.ok() && !placed.ok()) status_ = execution_.blame_step(placed);
  if (status_.ok() && mirror_.is_needed(*entry)) return mirror_and_start(std::move(*entry));
  start(*entry);
  return {};
}

Activity Collectives::mirror_and_start(Entry entry) {
  const Status mirrored = co_await Nested(op_, mirror_.stand_in(entry.contribution));
  if (!mirrored.ok())
    status_ = execution_.blame_step(op_.stopped() ? op_.chain->stopped : mirrored);
  start(entry);
  co_return Status();
}

void Collectives::start(Entry& entry) {
  Contribution& own = entry.contribution;
  const Collective kind = own.call.kind;
  if (is_message(kind) && op_.stopped()) {
    status_ = op_.chain->stopped;
    return;
  }
  op_.extras->messages_begun += is_message(kind) && !nested_;
  if (!status_.ok()) {
    // A recv that has no room must still take its message, which no later one is to get.
    if (kind != Collective::kRecv) return entry.group->decline(own, status_);
    own.outputs = {HeldBytes()};
  }
  current_ = entry.group->start(std::move(own), op_);
  if (kind == Collective::kSend) sends_.push_back(std::move(current_));
}

Exchange* Collectives::awaited() {
  if (current_ != nullptr && current_->offer()) current_->fail(status_);
  if (current_ != nullptr && !is_over(op_, *current_)) return current_.get();
  while (!sends_.empty() && is_over(op_, *sends_.front())) {
    const Status& outcome = *sends_.front()->outcome();
    if (!outcome.ok() && !op_.stopped()) execution_.report(outcome);
    account_for(op_, *sends_.front());
    sends_.pop_front();
  }
  return sends_.size() > most_sends_ ? sends_.front().get() : nullptr;
}

Activity Collectives::end() {
  if (current_ != nullptr) account_for(op_, *current_);
  return mirror_.write_back(current_ == nullptr ? status_
                                                : *std::exchange(current_, nullptr)->outcome());
}

void Collectives::finish() {
  most_sends_ = 0;
  if (op_.extras != nullptr && !op_.stopped()) {
    end_collectives(op_, execution_.status());
    op_.extras->messages_settled = true;
  }
  if (awaited() != nullptr) op_.chain->post_exchange(op_, 0);
}

}  // namespace opchain::daemon
