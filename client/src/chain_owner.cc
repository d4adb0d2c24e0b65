#include "client/src/chain_owner.h"

#include "client/src/fork.h"
#include "client/src/link.h"

namespace opchain::detail {
namespace {

std::atomic<std::uint64_t> owners_made = 0;
thread_local ChainOwner* entered = nullptr;
thread_local const ChainOwner* stepping = nullptr;

std::uint64_t microseconds_until(Time end) {
  if (end == Time::max() || end == Time()) return 0;
  return std::max<std::int64_t>((end - Time::clock::now()) / std::chrono::microseconds(1), 1);
}

}  // namespace

ChainOwner& ChainOwner::current() {
  if (entered != nullptr) return *entered;
  thread_local ChainOwner thread(false, std::nullopt);
  return thread;
}

ChainOwner* ChainOwner::enter(ChainOwner* scope) { return std::exchange(entered, scope); }

Status ChainOwner::Ending::check() const {
  const Time end = time == nullptr ? Time::max() : time->load();
  if (end == Time()) return failure(ErrorCode::kCancelled, "the scope has been cancelled");
  if (end == Time::max() || Time::clock::now() < end) return {};
  return Status(ErrorDetails{.code = ErrorCode::kDeadlineExceeded,
                             .message = "the scope's deadline has passed",
                             .id = deadline_failure_id(label)});
}

ChainOwner::ChainOwner(bool is_scope, std::optional<Time> deadline)
    : id_(++owners_made),
      ending_{is_scope ? id_ : 0,
              std::make_shared<std::atomic<Time>>(deadline.value_or(Time::max()))} {}

ChainOwner::~ChainOwner() {
  if (forked()) return;
  for (const std::shared_ptr<Link>& link : links()) link->end_chains(*this);
}

std::uint64_t ChainOwner::time_left_us(FailureLedger& ledger) const {
  if (const Status over = ending_.check(); !over.ok()) {
    ledger.mark_seen(over.details().id);
    throw over.error();
  }
  return microseconds_until(end());
}

std::uint64_t ChainOwner::timeout_us(FailureLedger& ledger) const {
  return in_step() ? microseconds_until(end()) : time_left_us(ledger);
}

void ChainOwner::begin_step(FailureLedger& ledger) const {
  if (scope() == 0) return;
  time_left_us(ledger);
  stepping = this;
}

bool ChainOwner::in_step() const { return stepping == this; }

void ChainOwner::end_step() {
  stepping = nullptr;
  // A cancellation reaches only the chains that there were.
  if (end() == Time()) cancel();
}

// A link joins `links_` before it looks at the flag, so no op can miss both.
void ChainOwner::cancel() {
  *ending_.time = Time();
  for (const std::shared_ptr<Link>& link : links()) link->cancel(scope());
}

void ChainOwner::add(const std::shared_ptr<Link>& link) {
  const std::lock_guard lock(mutex_);
  std::erase_if(links_, [](const std::weak_ptr<Link>& known) { return known.expired(); });
  links_.push_back(link);
}

std::vector<std::shared_ptr<Link>> ChainOwner::links() const {
  refuse_if_forked();
  std::vector<std::shared_ptr<Link>> alive;
  const std::lock_guard lock(mutex_);
  for (const std::weak_ptr<Link>& known : links_) {
    if (std::shared_ptr<Link> link = known.lock()) alive.push_back(std::move(link));
  }
  return alive;
}

}  // namespace opchain::detail
