#include "client/src/chain_owner.h"

#include "client/src/fork.h"
#include "client/src/link.h"

namespace opchain::detail {
namespace {

std::atomic<std::uint64_t> owners_made = 0;
thread_local ChainOwner* entered = nullptr;

}  // namespace

ChainOwner& ChainOwner::current() {
  if (entered != nullptr) return *entered;
  thread_local ChainOwner thread(false, std::nullopt);
  return thread;
}

ChainOwner* ChainOwner::enter(ChainOwner* scope) { return std::exchange(entered, scope); }

ChainOwner::ChainOwner(bool is_scope, std::optional<Time> deadline)
    : id_(++owners_made), is_scope_(is_scope), deadline_(deadline) {}

ChainOwner::~ChainOwner() {
  if (forked()) return;
  for (const std::shared_ptr<Link>& link : links()) link->end_chains(*this);
}

std::uint64_t ChainOwner::time_left_us(FailureLedger& ledger) const {
  if (cancelled_) throw Error(ErrorCode::kCancelled, "the scope has been cancelled");
  if (!deadline_) return 0;
  const auto left = (*deadline_ - std::chrono::steady_clock::now()) / std::chrono::microseconds(1);
  if (left > 0) return static_cast<std::uint64_t>(left);
  ledger.mark_seen(deadline_failure_id(id_));
  throw Error(ErrorCode::kDeadlineExceeded, "the scope's deadline has passed");
}

// A link joins `links_` before it looks at the flag, so no op can miss both.
void ChainOwner::cancel() {
  cancelled_ = true;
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
