#include "daemon/runtime/graph/collectives.h"

#include "daemon/runtime/chain.h"

namespace opchain::daemon {

void Collectives::begin(const PlanStep& step, const Status& placed) {
  Result<Entry> entry = enter(op_, *step.node->attributes.part, *step.agreement, step.node->origin);
  status_ = entry.status();
  if (!entry.ok()) return;
  Contribution& own = entry->contribution;
  for (const Slot* input : step.reads) {
    if (status_.ok()) status_ = input->error;
    own.inputs.push_back(held_bytes(input->view, input->storage));
  }
  if (status_.ok() && !placed.ok()) status_ = execution_.blame_step(placed);
  if (!status_.ok()) return entry->group->decline(own, status_);

  for (const Slot* output : step.writes)
    own.outputs.push_back(held_bytes(output->view, output->storage));
  current_ = entry->group->start(std::move(own), op_);
  if (step.agreement->kind == Collective::kSend) sends_.push_back(std::move(current_));
}

Exchange* Collectives::awaited() {
  if (current_ != nullptr && !is_over(op_, *current_)) return current_.get();
  while (!sends_.empty() && is_over(op_, *sends_.front())) {
    const Status& outcome = *sends_.front()->outcome();
    if (!outcome.ok() && !op_.stopped()) execution_.report(outcome);
    sends_.pop_front();
  }
  return sends_.size() > most_sends_ ? sends_.front().get() : nullptr;
}

Status Collectives::end() {
  return current_ == nullptr ? status_ : *std::exchange(current_, nullptr)->outcome();
}

void Collectives::finish() {
  most_sends_ = 0;
  if (awaited() != nullptr) op_.chain->post_exchange(op_, 0);
}

}  // namespace opchain::daemon
