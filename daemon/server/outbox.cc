#include "daemon/server/outbox.h"

namespace opchain::daemon {
namespace {

// A client that runs ahead gets credits back so many times per window, and never runs dry.
constexpr std::size_t kReturnsPerWindow = 4;
// What an entry takes in memory beyond its encoded size, roughly.
constexpr std::size_t kEntryOverheadBytes = 128;

}  // namespace

Outbox::Outbox(const Limits& limits)
    : threshold_{std::min(limits.chain_ops, limits.session_ops) / kReturnsPerWindow,
                 std::min(limits.chain_bytes, limits.session_bytes) / kReturnsPerWindow} {}

void Outbox::select_chain(Id chain) {
  owed_chain_ = chain;
  owed_ = &debts_[chain];
}

void Outbox::add_failure(v1::Failure failure) {
  const std::size_t bytes = failure.ByteSizeLong();
  open_.mutable_failures()->Add(std::move(failure));
  grew(bytes);
}

void Outbox::add_result(v1::Result result) {
  const std::size_t bytes = result.ByteSizeLong();
  open_.mutable_results()->Add(std::move(result));
  grew(bytes);
}

void Outbox::add_drain(const v1::DrainState& state) {
  *open_.mutable_drain() = state;
  due_ = true;
}

void Outbox::grew(std::size_t bytes) {
  due_ = true;
  open_bytes_ += bytes + kEntryOverheadBytes;
  held_bytes_ += bytes + kEntryOverheadBytes;
  if (open_bytes_ >= kMiB) seal();
}

void Outbox::seal() {
  for (const auto& [chain, debt] : debts_) {
    v1::Credit& credit = *open_.add_credits();
    credit.set_chain(chain);
    credit.set_ops(debt.ops);
    credit.set_bytes(debt.bytes);
  }
  const std::size_t overhead = (debts_.size() + 1) * kEntryOverheadBytes;
  held_bytes_ += overhead;
  debts_.clear();
  total_ = {};
  owed_ = nullptr;
  due_ = false;

  open_.set_sequence(++sequence_);
  sealed_.push_back({std::exchange(open_, {}), std::exchange(open_bytes_, 0) + overhead});
}

v1::Report* Outbox::next() {
  if (written_ == sealed_.size() && due_) seal();
  return written_ < sealed_.size() ? &sealed_[written_++].report : nullptr;
}

void Outbox::acknowledge(std::uint64_t sequence) {
  while (!sealed_.empty() && sealed_.front().report.sequence() <= sequence) {
    held_bytes_ -= sealed_.front().bytes;
    sealed_.pop_front();
    if (written_ > 0) --written_;
  }
}

}  // namespace opchain::daemon
