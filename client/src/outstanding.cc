#include "client/src/outstanding.h"

#include <algorithm>

#include "client/src/caller.h"
#include "client/src/fork.h"

namespace opchain::detail {

Outstanding::Claim Outstanding::begin(std::uint64_t scope) {
  const std::lock_guard lock(shared_->mutex);
  const auto entry = shared_->scopes.emplace(++shared_->begun, scope).first;
  return {shared_.get(), [shared = shared_, entry](void* /*shared*/) {
            if (forked()) return;
            const std::lock_guard lock(shared->mutex);
            shared->scopes.erase(entry);
            shared->ended.notify_all();
          }};
}

void Outstanding::wait(std::uint64_t scope) const {
  std::unique_lock lock(shared_->mutex);
  wait_until(lock, shared_->ended, [&, last = shared_->begun] {
    const auto& scopes = shared_->scopes;
    return std::none_of(scopes.begin(), scopes.upper_bound(last),
                        [&](const auto& entry) { return scope == 0 || entry.second == scope; });
  });
}

}  // namespace opchain::detail
