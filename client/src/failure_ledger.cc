#include "client/src/failure_ledger.h"

#include "core/limits.h"
#include "core/system/secrets.h"

namespace opchain::detail {
namespace {

constexpr std::size_t kRecent = 32;
constexpr std::size_t kQuotedFailures = 4;

}  // namespace

void FailureLedger::report(const Status& failure, std::uint64_t scope) {
  const std::uint64_t id = failure.details().id;
  const std::lock_guard lock(mutex_);
  if (seen_ids_.contains(id)) return;
  if (!unseen_by_id_.contains(id)) {
    if (unseen_.size() == Limits::kMaxTrackedFailures) {
      overflowed_ = true;
      return;
    }
    unseen_by_id_[id] = unseen_.insert(unseen_.end(), {failure, {}});
  }
  auto& scopes = unseen_by_id_[id]->scopes;
  if (scopes.size() < Limits::kMaxTrackedFailures) scopes.insert(scope);
}

void FailureLedger::mark_seen(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  mark_seen_locked(id);
}

void FailureLedger::mark_seen_locked(std::uint64_t id) {
  if (id == 0 || !seen_ids_.insert(id).second) return;
  if (const auto node = unseen_by_id_.extract(id)) unseen_.erase(node.mapped());
  seen_.push_back(id);
  if (seen_.size() > Limits::kMaxTrackedFailures) {
    seen_ids_.erase(seen_.front());
    seen_.pop_front();
  }
}

bool FailureLedger::unseen(std::uint64_t id) const {
  const std::lock_guard lock(mutex_);
  return unseen_by_id_.contains(id);
}

std::vector<std::uint64_t> FailureLedger::recently_seen() const {
  const std::lock_guard lock(mutex_);
  return {seen_.end() - static_cast<std::ptrdiff_t>(std::min(kRecent, seen_.size())), seen_.end()};
}

Status FailureLedger::take(std::uint64_t scope) {
  const std::lock_guard lock(mutex_);
  std::vector<Status> failures;
  for (const Entry& entry : unseen_) {
    if (scope == 0 || entry.scopes.contains(scope)) failures.push_back(entry.failure);
  }
  for (const Status& failure : failures) mark_seen_locked(failure.details().id);
  const bool more = scope == 0 && std::exchange(overflowed_, false);
  if (failures.empty()) return {};

  ErrorDetails all = failures.front().details();
  for (std::size_t n = 1; n < std::min(kQuotedFailures, failures.size()); ++n) {
    all.message += "\nalso: " + failures[n].message();
  }
  if (failures.size() > kQuotedFailures) {
    all.message += fmt::format("\nand {}{} more failures", more ? "over " : "",
                               failures.size() - kQuotedFailures);
  }
  return Status(std::move(all));
}

Status identified(const Status& failure) {
  if (failure.details().id != 0) return failure;
  ErrorDetails details = failure.details();
  details.id = random_number() | 1;
  return Status(std::move(details));
}

}  // namespace opchain::detail
