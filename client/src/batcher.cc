#include "client/src/batcher.h"

namespace opchain::detail {

void Batcher::add_free(std::uint64_t id, std::uint64_t last_use) {
  const std::uint64_t gone = ops_ - static_cast<std::uint64_t>(open_.ops_size());
  if (last_use > gone) {
    open_.mutable_ops(static_cast<int>(last_use - gone - 1))->add_release(id);
  } else {
    open_.add_frees(id);
    open_bytes_ += sizeof id;
  }
}

void Batcher::add_cancel(std::uint64_t scope) {
  open_.add_cancels(scope);
  open_bytes_ += sizeof scope;
}

void Batcher::add_abstention(std::uint64_t group, std::uint64_t sequence, bool cancelled) {
  v1::Turn& turn = *open_.add_abstentions();
  turn.set_group(group);
  turn.set_sequence(sequence);
  turn.set_cancelled(cancelled);
}

grpc::Slice Batcher::serialize(v1::Batch& batch) {
  batch.set_acknowledged(received_);
  unconfirmed_bytes_ = 0;
  grpc::Slice slice(batch.ByteSizeLong());
  batch.SerializeWithCachedSizesToArray(const_cast<std::uint8_t*>(slice.begin()));
  return slice;
}

void Batcher::seal() {
  open_.set_sequence(++sequence_);
  unacknowledged_.push_back(serialize(open_));
  // Clear() would keep each op's data buffer for good.
  if (open_bytes_ >= Limits::kChunkBytes / 4) {
    open_ = v1::Batch();
  } else {
    open_.Clear();
  }
  open_bytes_ = 0;
  hurried_ = false;
}

std::optional<grpc::Slice> Batcher::next() {
  if (control_) {
    grpc::Slice message = serialize(*control_);
    control_.reset();
    return message;
  }
  if (written_ == unacknowledged_.size() && hurried_) seal();
  if (written_ == unacknowledged_.size()) return std::nullopt;
  return unacknowledged_[written_++];
}

void Batcher::restart(v1::Batch greeting) {
  control_ = std::move(greeting);
  written_ = 0;
}

void Batcher::ping() {
  if (!control_) control_.emplace();
  control_->set_ping(true);
}

void Batcher::receive(const v1::Report& report) {
  while (!unacknowledged_.empty() && sequence_ - unacknowledged_.size() < report.acknowledged()) {
    unacknowledged_.pop_front();
    if (written_ > 0) --written_;
  }
  received_ = std::max(received_, report.sequence());
  // The worker keeps reports until they are acknowledged, which shouldn't wait for the next op.
  unconfirmed_bytes_ += report.ByteSizeLong();
  if (unconfirmed_bytes_ >= kMiB && !control_) control_.emplace();
}

void Batcher::clear() {
  open_ = v1::Batch();
  unacknowledged_.clear();
  written_ = 0;
  hurried_ = false;
}

}  // namespace opchain::detail
