#include "daemon/runtime/chain.h"

#include <algorithm>

namespace opchain::daemon {

namespace {

template <class T>
void prefetch(const T* object) {
  const auto* const bytes = reinterpret_cast<const char*>(object);
  for (std::size_t at = 0; object != nullptr && at < sizeof(T); at += 64)
    __builtin_prefetch(bytes + at);
}

}  // namespace

std::uint64_t FailureHistory::record(const Status& error) {
  if (!recent_.empty() && recent_.back().details().id == error.details().id) return 0;
  if (recent_.size() == Limits::kMaxChainFailures) {
    last_forgotten_ = recent_.front();
    recent_.erase(recent_.begin());
  }
  recent_.push_back(error);
  return ++count_;
}

Status FailureHistory::guard(const OpExtras& seen) const {
  const Status earlier = unseen(seen);
  if (earlier.ok()) return {};
  return Status(ErrorDetails{
      .code = ErrorCode::kSkipped,
      .message = "skipped, because an earlier op of its chain failed, which no fetch or sync had "
                 "reported: " +
                 earlier.message(),
      .origin = earlier.details().origin});
}

Status FailureHistory::unseen(const OpExtras& seen) const {
  std::uint64_t serial = count_ - recent_.size();
  if (serial > seen.seen_through) return last_forgotten_;
  for (const Status& error : recent_) {
    if (++serial > seen.seen_through &&
        !std::ranges::contains(seen.seen_errors, error.details().id)) {
      return error;
    }
  }
  return {};
}

void Chain::post(Op& op) {
  queue.pop_front();
  posted.push_back(op);
  op.posted = true;
  if (op.type->is_transfer) ++transfers;
  wake_first();
}

void Chain::post_exchange(Op& op, std::size_t weight) {
  op.exchanges = true;
  op.weight = static_cast<std::uint32_t>(std::min(weight, kGiB));
  ++exchanges;
  collective_weight += op.weight;
  post(op);
  // What a client has queued far ahead has left the cache, and missing it was a fifth of a small
  // call.
  if (queue.size() < 3) return;
  const auto second = std::next(queue.begin());
  prefetch(second->extras.get());
  prefetch(&*std::next(second));
}

void Chain::stop(const Status& cause) {
  if (!stopped.ok()) return;
  stopped = cause;
  deadline_timer.cancel();
  const auto interrupt = [](Op& op) {
    op.abandon();
    op.wake();
  };
  for (Op& op : posted) interrupt(op);
  if (!queue.empty()) interrupt(queue.front());
}

}  // namespace opchain::daemon
